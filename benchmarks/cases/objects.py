"""Connected components, nuclei, spots, filaments and cells, on generated images."""

import cc3d
import inputs
import numpy as np
from centrosome.propagate import propagate
from quality import compare_labels, compare_scores, compute_dice, compute_object_f1
from scipy import ndimage, spatial
from skimage import feature, filters, segmentation

import napari_classicseg as cs
from cases import register_case
from napari_classicseg.samples.synthetic_images import generate_cell_field, generate_vessels


@register_case("Connected components, 256³", 2)
def prepare_components():
    """Compare with cc3d on a thresholded volume."""
    mask = inputs.make_cells((256, 256, 256), np.uint8) > 128
    return (
        lambda: cs.split_objects(None, labels=mask, touching=False),
        {"cc3d": lambda: cc3d.connected_components(mask, connectivity=6)},
        compare_labels,
    )


@register_case("Nuclei, 1.4 Mpx", 4)
def prepare_nuclei():
    """Compare with CellProfiler's IdentifyPrimaryObjects."""
    vars(np).update(float_=np.float64)  # The library still uses this name of NumPy 1.
    from cellprofiler_library.modules._identifyprimaryobjects import identifyprimaryobjects

    image, truth = inputs.make_well((1040, 1388))
    scaled = (image / image.max()).astype(np.float32)

    def run_cellprofiler():
        return identifyprimaryobjects(scaled, automatic=True, exclude_border_objects=False)

    return (
        lambda: cs.nuclei(image),
        {"CellProfiler": run_cellprofiler},
        compare_scores("F1", compute_object_f1, truth),
    )


@register_case("Nuclei against a plain watershed, 4 Mpx", 2, "The peer is given their size")
def prepare_nuclei_by_watershed():
    """Compare with an Otsu threshold followed by a distance watershed."""
    image, truth = inputs.make_well((2048, 2048))

    def run_peer():
        smooth = filters.gaussian(image, 1)
        mask = ndimage.binary_fill_holes(smooth > filters.threshold_otsu(smooth))
        depth = ndimage.distance_transform_edt(mask)
        markers = np.zeros(image.shape, np.int32)
        peaks = feature.peak_local_max(filters.gaussian(depth, 1), 7, exclude_border=False)
        markers[*peaks.T] = np.arange(len(peaks)) + 1
        return segmentation.watershed(-depth, markers, mask=mask)

    return (
        lambda: cs.nuclei(image),
        {"scikit-image": run_peer},
        compare_scores("F1", compute_object_f1, truth),
    )


@register_case("Spots, 4 Mpx", 5, "We also find the size and the level; the peer is given both")
def prepare_spots():
    """Compare with scikit-image's `blob_log` on generated puncta."""
    scan, truth = generate_cell_field()
    image = np.tile(scan.data[2], (4, 5))[:, :2240]
    annotations = np.zeros(scan.shape, bool)
    annotations[*truth.centers.T] = True
    centers = spatial.KDTree(np.argwhere(np.tile(annotations, (4, 5))[:, :2240]))

    def compute_f1(points):
        distances, nearest = centers.query(points)
        return 2 * len(np.unique(nearest[distances < 2])) / (len(points) + centers.n)

    return (
        lambda: cs.spots(image),
        {"scikit-image": lambda: feature.blob_log(image.astype("f4"), 1.4, 1.4, 1, threshold=60)},
        lambda result, peer_result: (
            f"F1 {compute_f1(result.points):.3f} against {compute_f1(peer_result[:, :2]):.3f}"
        ),
    )


@register_case("Filaments, 2 Mpx", 10, "The peer only filters")
def prepare_filaments():
    """Compare with scikit-image's Sato filter on generated vessels."""
    scan, truth = generate_vessels()
    image, mask = np.tile(scan.data, (3, 3)), np.tile(truth.mask, (3, 3))

    def describe_quality(result, ridges):
        dice = compute_dice(result.labels, mask)
        peer_dice = compute_dice(ridges > filters.threshold_otsu(ridges), mask)
        return f"Dice {dice:.3f} against {peer_dice:.3f} at Otsu's level"

    return (
        lambda: cs.filaments(image, width=6),
        {"scikit-image": lambda: filters.sato(image, (1, 2, 4), black_ridges=False)},
        describe_quality,
    )


@register_case("Cells, 1.4 Mpx", 5, "The peer is given its mask")
def prepare_cells():
    """Compare with CellProfiler's propagation from the true nuclei."""
    scan, truth = generate_cell_field()
    image = np.tile(scan.data[1], (2, 3))
    shifts = np.kron(np.arange(6).reshape(2, 3) * truth.cells.max(), np.ones(scan.shape, int))
    seeds, expected = (
        np.where(tiled := np.tile(labels, (2, 3)), tiled + shifts, 0).astype(np.int32)
        for labels in (truth.nuclei, truth.cells)
    )
    scaled = image / image.max()
    smoothed = ndimage.gaussian_filter(scaled, 1)
    stained = smoothed > filters.threshold_li(smoothed)

    def compute_agreement(first, second):
        return (first == second)[((first > 0) | (second > 0)) & (seeds == 0)].mean()

    def describe_quality(result, peer_result):
        return (
            f"{compute_agreement(result.labels, expected):.1%} of the cytoplasm right against "
            f"{compute_agreement(peer_result, expected):.1%}; "
            f"they agree on {compute_agreement(result.labels, peer_result):.1%}"
        )

    return (
        lambda: cs.cells(image, nuclei=seeds),
        {"CellProfiler": lambda: propagate(scaled, seeds, stained, 0.05)[0]},
        describe_quality,
    )
