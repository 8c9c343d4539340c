"""GeoJSON as QuPath reads and writes it: in pixel coordinates, with y pointing down."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.scan import Scan
from ..format_spec import FileFormat
from ..outlines import Outline, extract_outlines, rasterize_outlines

#: QuPath can edit annotations, but it is slow with many. More objects are written as detections.
_MAX_ANNOTATION_COUNT = 1000


def rasterize_geojson(path: Path, scan: Scan, group_by_name: bool) -> Scan:
    """Read a feature collection, a list of features, or one feature or geometry, as labels."""
    content = json.loads(path.read_bytes())
    features = content if isinstance(content, list) else content.get("features", [content])
    outlines = [
        _parse_feature(feature, group_by_name)
        for feature in features
        if feature.get("geometry", feature)
    ]
    return rasterize_outlines(outlines, scan, group_by_name, path.name)


def _parse_feature(feature: Mapping[str, Any], group_by_name: bool) -> Outline:
    """Parse a feature or a bare geometry. With `group_by_name`, its class overrides its name."""
    import shapely.geometry

    properties = feature.get("properties") or {}
    object_name = properties.get("name")
    class_name = _parse_class_name(properties.get("classification"))
    name = (class_name or object_name) if group_by_name else (object_name or class_name)
    measurements = properties.get("measurements")
    label = float(measurements.get("Label") or 0) if isinstance(measurements, dict) else 0
    geometry_json = feature.get("geometry", feature)
    plane = geometry_json.get("plane", {})  # QuPath omits this key for the first plane.
    geometry = shapely.make_valid(shapely.force_2d(shapely.geometry.shape(geometry_json)))
    if geometry.geom_type == "GeometryCollection" and geometry.area:
        geometry = geometry.buffer(0)  # Keeps only the polygons.
    return Outline(
        geometry=geometry,
        name=str(name or ""),
        label=int(label) if label >= 1 else None,
        z=plane.get("z", 0),
        frame=plane.get("t", 0),
    )


def _parse_class_name(classification: object) -> str:
    """A classification is a string, or an object with a `name` or with a list of `names`."""
    if isinstance(classification, dict):
        return str(classification.get("name") or ": ".join(classification.get("names", ())))
    return str(classification or "")


def write_geojson(path: Path, scan: Scan) -> None:
    """Write one feature for each label in each plane."""
    outlines = list(extract_outlines(scan))
    object_type = "annotation" if len(outlines) <= _MAX_ANNOTATION_COUNT else "detection"
    features = [_build_feature(outline, object_type) for outline in outlines]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "ascii")


def _build_feature(outline: Outline, object_type: str) -> dict[str, object]:
    import shapely.geometry

    geometry = shapely.geometry.mapping(outline.geometry)
    if outline.z or outline.frame:
        geometry["plane"] = {"c": -1, "z": outline.z or 0, "t": outline.frame or 0}
    properties: dict[str, object] = {
        "objectType": object_type,
        "measurements": {"Label": outline.label},
    }
    if outline.name:
        properties |= {"name": outline.name, "classification": {"name": outline.name}}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


FORMAT = FileFormat(
    "GeoJSON outlines",
    (".geojson",),
    rasterize=rasterize_geojson,
    write=write_geojson,
    writable_suffixes=(".geojson",),
)
