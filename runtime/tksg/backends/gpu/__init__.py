"""The back ends for NVIDIA GPUs."""
