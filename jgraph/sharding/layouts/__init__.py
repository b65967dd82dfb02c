"""One layout a file, with the parts that only one of them needs."""
