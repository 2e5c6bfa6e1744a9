"""Image segmentation: files, the network, training and `Segmenter`."""
