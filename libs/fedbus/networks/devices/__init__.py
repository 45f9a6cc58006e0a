"""The GPUs, or the CPU, that networks run on, and how threads share them."""
