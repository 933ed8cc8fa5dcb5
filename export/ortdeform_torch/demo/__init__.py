"""A small Deformable Faster R-CNN that finds handwritten digits: its model, data and training."""
