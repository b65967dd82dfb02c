"""The graph operations. Each picks a kernel and a merge, and leaves the rest to the layout."""
