"""Reading a database, or a folder of linked tables, as a typed graph."""
