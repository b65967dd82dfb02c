"""One module for each paper, which reruns its comparison as a table and a plot."""
