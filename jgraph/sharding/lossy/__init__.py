"""The Halo exchange with rounded, stale or sampled rows."""
