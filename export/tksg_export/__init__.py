"""From a checkpoint to a bundle, the parity checks, and the PyTorch back end."""
