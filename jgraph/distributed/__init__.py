"""Several processes, their devices, and arrays that span them."""
