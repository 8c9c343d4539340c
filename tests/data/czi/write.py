"""Wrote these files with Zeiss's own pylibCZIrw 6.1, which needs Python 3.13 or older."""

import numpy as np
from pylibCZIrw import czi

stack = np.arange(2 * 3 * 3 * 5 * 6, dtype=np.uint16).reshape(2, 3, 3, 5, 6) * 7

with czi.create_czi("scenes.czi") as file:
    for scene, z, c in np.ndindex(stack.shape[:3]):
        file.write(stack[scene, z, c], (100 * scene, -7), {"Z": z, "C": c}, scene=scene)
    names = dict(enumerate(["DAPI", "GFP", "Cy5"]))
    file.write_metadata(channel_names=names, scale_x=1e-7, scale_y=1e-7, scale_z=5e-7)

with czi.create_czi("colors.czi") as file:
    file.write(np.moveaxis(stack[0, 0], 0, -1).astype(np.uint8)[..., ::-1].copy())  # Blue first.

# Two tiles with a gap between them. The frames start at 4, and the last one lacks a channel.
with czi.create_czi("tiles.czi", compression_options="zstd1:") as file:
    for tile, t, c in np.ndindex(2, 2, 2):
        if (t, c) != (1, 1):
            file.write(stack[tile, t, c], (9000 * tile - 3, 2), {"T": 4 + t, "C": c})

with czi.create_czi("overlaps.czi") as file:
    for value, corner in enumerate([(0, 0), (3, 0), (1, 2)], 1):
        file.write(np.full((4, 5), value, np.uint16), corner)
