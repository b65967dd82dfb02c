"""Readers of file formats, and telling from a path which one applies."""
