"""Part segmentation of triangle meshes."""

from .face_graph import FaceGraph
from .segmenter import MeshSegmenter

__all__ = ["FaceGraph", "MeshSegmenter"]
