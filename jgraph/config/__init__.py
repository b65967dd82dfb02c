"""The commands' settings, as plain data, and the checks that they must pass."""
