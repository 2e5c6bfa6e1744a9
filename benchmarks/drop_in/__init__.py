"""Swapping pooling layers in ordinary models, with no other change."""
