"""Decoding of DICOM frames, and conversion of stored values to the modality's values."""

import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import InputError
from ._dicom_attributes import FrameAttributes
from ._dicom_headers import DicomPlane, read_dataset

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.pixels.decoders.base import Decoder
    from pydicom.uid import UID


@cache
def _get_decoder(syntax: UID) -> Decoder:
    from pydicom.pixels import get_decoder
    from pydicom.pixels.decoders.base import Decoder

    from . import _dicom_jpeg

    if not _dicom_jpeg.is_available(syntax):
        return get_decoder(syntax)
    decoder = Decoder(syntax)  # A private instance leaves pydicom's global registry unchanged.
    decoder.add_plugin("imagecodecs", (_dicom_jpeg.__name__, "decode_frame"))
    return decoder


def _unpack_unaligned_frame(dataset: Dataset, frame_index: int) -> np.ndarray:
    """pydicom 3.0 cannot index 1-bit frames that do not start on a byte boundary."""
    from pydicom.pixels import unpack_bits

    bit_count = dataset.Rows * dataset.Columns
    first_byte, first_bit = divmod(frame_index * bit_count, 8)
    bits = np.asarray(unpack_bits(dataset.PixelData[first_byte : first_byte + bit_count // 8 + 2]))
    return bits[first_bit : first_bit + bit_count].reshape(dataset.Rows, dataset.Columns)


def decode_stored_values(dataset: Dataset, frame_index: int) -> np.ndarray:
    """One frame as (rows, columns), or as (rows, columns, 3) in RGB."""
    from pydicom.pixels import as_pixel_options

    syntax = dataset.file_meta.TransferSyntaxUID
    if dataset.BitsAllocated == 1 and dataset.Rows * dataset.Columns % 8:
        return _unpack_unaligned_frame(dataset, frame_index)
    try:
        decoder = _get_decoder(syntax)
    except NotImplementedError as error:
        raise InputError(
            f"{Path(str(dataset.filename)).name} uses the transfer syntax {syntax.name}, which is "
            "not supported. Export it as uncompressed DICOM."
        ) from error
    pixels, _ = decoder.as_array(dataset, index=frame_index, **as_pixel_options(dataset))
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def decode_modality_values(dataset: Dataset, plane: DicomPlane) -> np.ndarray:
    """One frame after its palette, modality LUT or rescale. Display transforms are not applied."""
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    stored = decode_stored_values(dataset, plane.frame)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(stored, dataset)[..., :3]
    if stored.ndim == 3:
        return stored
    if plane.rescale is None:
        owner = FrameAttributes(dataset, plane.frame).find_dataset("ModalityLUTSequence")
        assert owner is not None
        # pydicom computes the LUT index in the dtype of its input, where it can overflow.
        return apply_modality_lut(stored.astype(np.int64), owner)
    if plane.rescale == (1, 0):
        return stored
    slope, intercept = plane.rescale
    return stored.astype(np.float64) * slope + intercept


def get_value_dtype(planes: Sequence[DicomPlane]) -> np.dtype:
    """A dtype that holds the modality values of all `planes`: an integer one if possible."""
    with warnings.catch_warnings(action="ignore"):
        dataset = read_dataset(planes[0].file, with_pixels=True)
        sample = decode_modality_values(dataset, planes[0])
    rescales = {plane.rescale for plane in planes}
    if "FloatPixelData" in dataset:
        return np.dtype(np.float32)
    if sample.ndim == 3 or rescales == {None} or "DoubleFloatPixelData" in dataset:
        return sample.dtype
    limits: list[float] = []
    for plane in planes:
        if plane.rescale is None or not all(value.is_integer() for value in plane.rescale):
            return np.dtype(np.float32)
        slope, intercept = plane.rescale
        limits += [value * slope + intercept for value in plane.stored_range]
    minimum = min(limits)
    maximum = max(limits)
    if rescales == {(1, 0)} and len({plane.stored_range for plane in planes}) == 1:
        return sample.dtype
    for dtype in (np.uint16, np.int16, np.int32):
        if np.iinfo(dtype).min <= minimum and maximum <= np.iinfo(dtype).max:
            return np.dtype(dtype)
    return np.dtype(np.float64)
