"""The three names of Graphcore's image-training code, with its calling conventions."""
