"""From a picture to its boxes, with no PyTorch."""
