"""The `torch.library` operators that a compiled graph holds, and its stand-ins for topology."""
