"""Whole jobs. Each module has a `Config`, and `run(config)`, which returns a `Result`."""
