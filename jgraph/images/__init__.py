"""Networks and augmentations for the images of federated training."""
