"""Export of label surfaces as STL, OBJ or PLY, in world coordinates and the image's unit."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import InputError
from ...core.scan import Scan
from ..axis_order import compute_xyz_affine, to_xyz_array
from ..format_spec import FileFormat, sanitize_filename
from ..surfaces import extract_surfaces

if TYPE_CHECKING:
    from trimesh import Trimesh

_SUFFIXES = (".stl", ".obj", ".ply")
_STL_HEADER_BYTES = 80


def write_meshes(path: Path, scan: Scan) -> None:
    """Write the surfaces of all labels. OBJ also stores their names, and PLY their values."""
    if scan.frame_count > 1:
        raise InputError(
            f"The labels have {scan.frame_count} frames, but a surface file holds one. Save a "
            "single frame, or save the labels as an image."
        )
    meshes = _build_meshes(scan)
    # 3D Slicer assumes LPS coordinates unless the comment contains "SPACE=RAS".
    comment = "SPACE=RAS " if scan.anatomical else ""
    comment += "unit " + scan.unit.replace("µ", "u").replace("Å", "angstrom")
    suffix = path.suffix.lower()
    if suffix == ".obj":
        path.write_text(_encode_obj(meshes, scan.names, comment), encoding="utf-8")
    elif suffix == ".stl":
        path.write_bytes(_encode_stl(meshes, comment))
    else:
        path.write_bytes(_encode_ply(meshes, comment))


def _build_meshes(scan: Scan) -> dict[int, Trimesh]:
    """Return the mesh of each label, in (x, y, z) world coordinates."""
    import trimesh

    volume = to_xyz_array(scan)
    xyz_affine = compute_xyz_affine(scan)
    meshes = {}
    for pixel_surface in extract_surfaces(volume.reshape(volume.shape[:3])):
        surface = pixel_surface.transform(xyz_affine)
        meshes[surface.label] = trimesh.Trimesh(surface.vertices, surface.faces, process=False)
    return meshes


def _concatenate_meshes(meshes: Mapping[int, Trimesh]) -> Trimesh:
    import trimesh

    # The empty mesh gives a valid result if there are no labels.
    combined_mesh = trimesh.util.concatenate([trimesh.Trimesh(), *meshes.values()])
    assert isinstance(combined_mesh, trimesh.Trimesh)
    return combined_mesh


def _encode_obj(meshes: Mapping[int, Trimesh], names: Mapping[int, str], comment: str) -> str:
    import trimesh

    for label, mesh in meshes.items():
        mesh.metadata["name"] = sanitize_filename(f"{label} {names.get(label, '')}")
    scene = trimesh.Scene(list(meshes.values()))
    body = trimesh.exchange.obj.export_obj(scene, header=None) if meshes else ""
    return f"# {comment}\n{body}"


def _encode_stl(meshes: Mapping[int, Trimesh], comment: str) -> bytes:
    import trimesh

    header = comment.encode()[:_STL_HEADER_BYTES].ljust(_STL_HEADER_BYTES)
    content = trimesh.exchange.stl.export_stl(_concatenate_meshes(meshes))
    return header + content[_STL_HEADER_BYTES:]


def _encode_ply(meshes: Mapping[int, Trimesh], comment: str) -> bytes:
    import trimesh

    combined_mesh = _concatenate_meshes(meshes)
    vertex_counts = [len(mesh.vertices) for mesh in meshes.values()]
    vertex_labels = np.repeat(list(meshes), vertex_counts).astype(np.uint32)
    combined_mesh.vertex_attributes["label"] = vertex_labels
    content = trimesh.exchange.ply.export_ply(combined_mesh)
    return content.replace(b"element ", f"comment {comment}\nelement ".encode(), 1)


FORMAT = FileFormat("surfaces", _SUFFIXES, write=write_meshes, writable_suffixes=_SUFFIXES)
