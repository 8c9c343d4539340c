"""A pydicom decoder plugin for JPEG, JPEG-LS and JPEG 2000, backed by imagecodecs.

pydicom's own plugin for lossless and 12-bit JPEG needs pylibjpeg-libjpeg, which is GPL.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

TRANSFER_SYNTAXES = (
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
)


def is_available(transfer_syntax: str) -> bool:
    return transfer_syntax in TRANSFER_SYNTAXES


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytes:
    """Decode one frame to interleaved samples. pydicom converts YBR_FULL to RGB afterwards."""
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(encoded)
    elif runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        pixels = imagecodecs.jpeg2k_decode(encoded)
    else:
        # Equal input and output color spaces disable libjpeg's conversion.
        color_space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(
            encoded, colorspace=color_space, outcolorspace=color_space
        )
    if pixels.size != runner.rows * runner.columns * runner.samples_per_pixel:
        raise ValueError(
            f"the compressed frame has the shape {pixels.shape}, but the header declares "
            f"{runner.rows} rows and {runner.columns} columns"
        )
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
    return pixels.astype(runner.pixel_dtype, copy=False).tobytes()
