"""The docks. Only this package imports napari, magicgui, Qt or pyqtgraph."""
