"""Segmenter beside the classical methods, on photographs and on microscopy."""
