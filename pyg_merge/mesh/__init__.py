"""Part segmentation of triangle meshes."""

from .face_graph import FaceGraph
from .files import MeshFile, write_mesh
from .segmenter import MeshSegmenter

__all__ = ["FaceGraph", "MeshFile", "MeshSegmenter", "write_mesh"]
