"""The adapter between napari layers and the package: grids, previews, readers and writers."""

from .grid import Grid

__all__ = ["Grid"]  # The code that "Copy as Python" generates imports it from here.
