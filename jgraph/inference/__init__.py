"""Applying a stored run's model to data."""
