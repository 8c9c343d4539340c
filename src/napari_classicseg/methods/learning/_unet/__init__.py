"""The U-Net behind `learn_objects`: its data, training and inference.

The network runs on a resampled grid. A pixel of that grid is called a block, to distinguish it
from a pixel of the image; see `preprocessing`.
"""
