"""Benchmarks of point clouds. docs/points.md gives their commands and results."""
