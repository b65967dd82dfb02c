"""The one path through training: `fit`, its loop and step, scores, hooks and the run folder."""
