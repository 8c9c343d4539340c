"""The keys of `layer.metadata` that record which dock or step created a layer."""

from napari.layers import Labels, Layer

from ...core.arrays import Array
from ...core.result import ResultKind
from ...workspace.evaluation import LayerProvenance, compute_checksum

TRANSIENT_KEY = "classicseg preview"  #: Present on a preview layer, which a dock overwrites.
ANNOTATION_KEY = "classicseg seeds"  #: Present on a layer that a dock created for annotations.
PROVENANCE_KEY = "classicseg step"  #: Holds the `LayerProvenance` of a step's result layer.
MEASURED_COLUMNS_KEY = "classicseg columns"  #: Lists the layer's features that were measured.


def get_provenance(layer: Layer) -> LayerProvenance | None:
    provenance = layer.metadata.get(PROVENANCE_KEY)
    return provenance if isinstance(provenance, LayerProvenance) else None


def get_provenance_if_unedited(layer: Layer) -> LayerProvenance | None:
    """Return the provenance of `layer`, or None if its labels have changed since their creation."""
    provenance = get_provenance(layer)
    if provenance is None or not isinstance(layer, Labels):
        return provenance
    return provenance if provenance.checksum == compute_checksum(layer.data) else None


def infer_label_kind(layer: Labels, labels: Array) -> ResultKind:
    """Return the kind of the layer's `labels`. A mask becomes regions once a label exceeds 1."""
    provenance = get_provenance(layer)
    template = provenance.result_template if provenance else None
    if template and template.kind != "mask":
        return template.kind
    return "mask" if labels.max() <= 1 else "regions"
