"""Segmenting what is larger than memory, block by block on Dask."""

from .run import Segmented, segment_blocks

__all__ = ["Segmented", "segment_blocks"]
