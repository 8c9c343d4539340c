import numpy as np

from ...core.image import Image
from ...core.method import method
from ...core.result import Segmentation, segmentation
from ...numerics.histograms.intensity import Channel, select_channel
from .._diagnostics import create_class_chart
from ._extraction import (
    CAVEAT,
    Margin,
    UseAtlas,
    apply_margin,
    check_brain_mask,
    compute_volume_ml,
    find_brain,
)
from ._registration import register_atlas


@method(
    "Brain mask",
    "mask",
    dock="Brain tissues",
    aliases=("skull stripping", "brain extraction", "BET"),
    slow=True,
    caveat=CAVEAT,
)
def brain_mask(
    image: Image, *, channel: Channel = None, margin: Margin = 0.0, atlas: UseAtlas = True
) -> Segmentation:
    """Find the brain, with the fluid in and around it, in a whole-head MR scan of any contrast.

    An atlas is registered to the scan, in any orientation, and tells the brain's tissues from the
    rest. They are cut free and closed over the sulci and ventricles. Where the atlas does not fit,
    tissue of the brain's brightness is eroded until it parts from the scalp, which works best on
    a T1. For research, not for diagnosis.

    References
    ----------
    Fonov, Evans, Botteron, Almli, McKinstry and Collins (2011). Unbiased average age-appropriate
    atlases for pediatric studies. NeuroImage 54, 313-327.

    Thirion (1998). Image matching as a diffusion process: an analogy with Maxwell's demons.
    Medical Image Analysis 2, 243-260.

    Examples
    --------
    >>> radius = np.sqrt(sum((axis - 32.0) ** 2 for axis in np.ogrid[:64, :64, :64]))
    >>> head = 100.0 * (radius < 22) + 150 * ((radius > 26) & (radius < 30))
    >>> cs.brain_mask(head, atlas=False).labels[32, 32, [32, 50, 60]].tolist()
    [1, 1, 0]
    """
    gray = select_channel(image, channel)
    registration = register_atlas(gray) if atlas else None
    mask, notices = apply_margin(gray, find_brain(gray, registration), margin)
    brain = gray.with_mask(mask)
    notices += check_brain_mask(brain, registration, use_atlas=atlas)
    volume_ml = compute_volume_ml(brain)
    return segmentation(
        gray,
        mask.astype(np.uint8),
        "mask",
        names={1: "Brain"},
        summary="" if volume_ml is None else f"{volume_ml:,.4g} mL of brain",
        notices=notices,
        charts={"Histogram": lambda: create_class_chart(gray, mask.view(np.uint8))},
    )
