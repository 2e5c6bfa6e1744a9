"""Each primitive in plain PyTorch: its specification, and its form on any device."""
