"""Seeds for the libFuzzer targets beside this file."""
