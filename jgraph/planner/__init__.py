"""What a training step would cost on each layout."""
