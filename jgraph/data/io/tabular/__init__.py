"""A user's own graph: an edge table, and tables or arrays of features and labels."""
