"""PyG's dense convolutions around a merge: their sparse twins, and their forms for a soft `adj`."""
