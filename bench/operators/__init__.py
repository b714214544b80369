"""Every public operator, through each interface, beside what a user would write instead."""
