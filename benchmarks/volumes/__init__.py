"""Volumes: learned merging, training from raw voxels, and blocks."""
