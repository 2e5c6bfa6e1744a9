"""Merging as functions on tensors, with no learned parts."""
