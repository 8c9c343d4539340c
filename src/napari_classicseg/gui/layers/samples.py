"""The commands of File > Open Sample. None of them needs a network connection."""

from napari.types import FullLayerData

from ...samples import images, synthetic_images
from .reader import create_layer_data


def load_brain() -> list[FullLayerData]:
    """Return the brain scan, with its license notice in the layer's metadata."""
    layers = create_layer_data(images.load_brain())
    _, options, _ = layers[0]
    options["metadata"]["notice"] = images.BRAIN_NOTICE_PATH.read_text(encoding="utf-8")
    return layers


def load_nuclei() -> list[FullLayerData]:
    """Return a stack of touching nuclei, above a hidden layer with their ground truth."""
    scan, truth = images.generate_touching_nuclei()
    (truth_layer,) = create_layer_data(scan.with_labels(truth), "labels")
    _, options, _ = truth_layer
    options.update(name="Stack truth", visible=False)
    return [truth_layer, *create_layer_data(scan)]


def load_tissue() -> list[FullLayerData]:
    return create_layer_data(images.load_stained_tissue())


def load_textures() -> list[FullLayerData]:
    return create_layer_data(images.generate_texture_mosaic())


def load_page() -> list[FullLayerData]:
    return create_layer_data(images.load_page())


def load_coins() -> list[FullLayerData]:
    return create_layer_data(images.load_coins())


def load_cells() -> list[FullLayerData]:
    return create_layer_data(synthetic_images.generate_cell_field()[0])


def load_vessels() -> list[FullLayerData]:
    return create_layer_data(synthetic_images.generate_vessels()[0])


def load_movie() -> list[FullLayerData]:
    return create_layer_data(synthetic_images.generate_dividing_cells()[0])
