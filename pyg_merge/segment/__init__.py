"""The one pipeline: region graphs, their model, its trainer and its file."""
