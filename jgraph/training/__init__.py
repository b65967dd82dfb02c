"""What all tasks share: the loop, the compiled step, optimisers, scores and the run folder."""
