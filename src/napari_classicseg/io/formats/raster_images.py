"""PNG, JPEG, BMP and WebP. These formats store no physical pixel size."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.scan import Scan
from ..format_spec import FileFormat, ReadOptions, Transparency

_ORIENTATION_TAG = 0x0112
#: The Pillow modes that are converted when they are read, and their target modes.
_MODE_CONVERSIONS = {"CMYK": "RGB", "P": "RGB", "YCbCr": "RGB", "1": "L"}


@dataclass(frozen=True)
class ExifOrientation:
    """The flips and transposition that make a photograph upright. It is that scan's `header`."""

    row_step: int  #: -1 reverses the stored rows.
    column_step: int  #: -1 reverses the stored columns.
    swaps_axes: bool  #: Whether the image is transposed after the flips.
    is_applied: bool = True  #: False if the scan's pixels are still in their stored orientation.

    def to_upright(self, stored: np.ndarray) -> np.ndarray:
        flipped = stored[:: self.row_step, :: self.column_step]
        return flipped.swapaxes(0, 1) if self.swaps_axes else flipped

    def to_stored(self, upright: np.ndarray) -> np.ndarray:
        flipped = upright.swapaxes(0, 1) if self.swaps_axes else upright
        return flipped[:: self.row_step, :: self.column_step]


#: By the value of the EXIF tag. The value 1 means that the stored image is upright.
_ORIENTATIONS = {
    2: ExifOrientation(1, -1, swaps_axes=False),
    3: ExifOrientation(-1, -1, swaps_axes=False),
    4: ExifOrientation(-1, 1, swaps_axes=False),
    5: ExifOrientation(1, 1, swaps_axes=True),
    6: ExifOrientation(-1, 1, swaps_axes=True),
    7: ExifOrientation(-1, -1, swaps_axes=True),
    8: ExifOrientation(1, -1, swaps_axes=True),
}


def read_raster_image(path: Path, options: ReadOptions) -> Scan:
    """Read an upright grayscale or RGB image. An alpha channel is not part of the data."""
    pixels, orientation_code = _decode_pixels(path, options.decode_colors)
    orientation = _ORIENTATIONS.get(orientation_code)
    if orientation:
        pixels = orientation.to_upright(pixels)
    pixels = np.atleast_3d(pixels)
    sample_count = pixels.shape[2]
    has_alpha = sample_count in (2, 4)
    header: ExifOrientation | Transparency | None = orientation
    if has_alpha and not options.decode_colors:
        header = Transparency(pixels[..., -1])
    if sample_count <= 2:
        return Scan(pixels[..., 0], "yx", header=header)
    return Scan(pixels[..., :3], "yxc", rgb=True, header=header)


def _decode_pixels(path: Path, decode_colors: bool) -> tuple[np.ndarray, int]:
    """Return the pixels in their stored orientation, and the value of the EXIF orientation tag."""
    import imagecodecs
    from PIL import Image as PillowImage

    try:
        image = PillowImage.open(path)
    except PillowImage.DecompressionBombError as error:
        raise InputError(
            f"{path.name} has over {2 * (PillowImage.MAX_IMAGE_PIXELS or 0):,} pixels, which is "
            "the limit for this format. Convert it to a tiled TIFF."
        ) from error
    with image:
        orientation_code = image.getexif().get(_ORIENTATION_TAG, 1)
        if image.mode == "P" and not decode_colors:
            return np.asarray(image), orientation_code
        if image.format == "PNG":  # Pillow would reduce 16-bit color to 8 bits.
            return imagecodecs.png_decode(path.read_bytes()), orientation_code
        target_mode = _MODE_CONVERSIONS.get(image.mode)
        return np.asarray(image.convert(target_mode) if target_mode else image), orientation_code


FORMAT = FileFormat(
    "PNG, JPEG, BMP or WebP",
    (".png", ".jpg", ".jpeg", ".bmp", ".webp"),
    read=read_raster_image,
    label_suffix=".tif",
)
