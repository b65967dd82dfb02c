"""Cutting a graph into parts, and storing the result."""
