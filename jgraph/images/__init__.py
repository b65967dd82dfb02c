"""Networks and augmentations for the small images of federated training."""
