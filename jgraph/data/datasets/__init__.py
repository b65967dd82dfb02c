"""Readers of published data sets, and generators of synthetic ones."""
