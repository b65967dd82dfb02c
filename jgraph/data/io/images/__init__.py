"""A user's own images: a folder for each class, or a table of files and labels."""
