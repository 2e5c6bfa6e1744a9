"""Layers, scorers, losses and the converter. `pyg_merge` exports their public names."""
