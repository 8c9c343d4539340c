"""The scientific jobs of accuracy.py. A set is a directory of NAME_image and NAME_truth files."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import imageio.v3 as iio
import nibabel
import numpy as np
from quality import compute_dice, compute_iou, compute_object_f1
from scipy import ndimage, spatial
from scipy.optimize import linear_sum_assignment

import napari_classicseg as cs

KINDS = {
    "fibroblasts": "Fluorescent nuclei, uneven",
    "mixed_nuclei": "Fluorescent nuclei, mixed",
    "histology": "H&E",
    "ovule": "Noisy 3-D nuclei",
    "phase": "Phase contrast",
    "bacteria": "Bacteria",
    "mitochondria": "Electron microscopy",
    "retina": "Retinal vessels",
    "spots": "smFISH",
    "lesion": "Stroke in T2",
    "liver": "Liver in CT",
    "heads": "Whole heads",
}
CLICKS_PER_IMAGE = 6  # On each image.
MIN_CLICKED_SIZE = 40  # Pixels of an object that is clicked.
MAX_SPOT_DISTANCE = 3  # Pixels between a spot and its mark.
#: Labels in a head's NAME_parts file. The pallidum and the brain stem are of mixed tissue.
VENTRICLES, WHITE, DEEP, MIXED = 3, (1, 5), (7, 8, 9), (10, 13, 17)
GRAY = (2, 6, *DEEP, 14, 15, 16)


class Case:
    def __init__(self, path):
        self.path, self.image = path, _read_pixels(path)
        self.truth = self._read_companion("truth")
        self.inputs = {}
        if ".nii" in path.suffixes:
            self.inputs["spacing"] = [float(step) for step in nibabel.load(path).header.get_zooms()]
        if self.image.shape != self.truth.shape:
            self.inputs["channel_axis"] = -1 if self.image.shape[:-1] == self.truth.shape else 0

    @cached_property
    def parts(self):
        return self._read_companion("parts")

    def _read_companion(self, role):
        paths = self.path.parent.glob(f"{self.path.name.partition('_image')[0]}_{role}.*")
        return next(map(_read_pixels, paths), None)

    def segment(self, method, **settings):
        return np.asarray(method(self.image, **self.inputs, **settings).labels)

    def segment_file(self, method):
        """Return the labels of a run that uses the orientation and unit of the file's header."""
        return np.asarray(cs.Recipe([(method.name, {})]).run(cs.read(self.path)).labels)

    def simulate_clicks(self, objects):
        """Yield the grown region and the true mask for clicks well inside some of the `objects`."""
        rng = np.random.default_rng(0)
        numbers = np.flatnonzero(np.bincount(objects.ravel())[1:] > MIN_CLICKED_SIZE) + 1
        boxes = ndimage.find_objects(objects.astype(np.int32))
        for number in np.resize(rng.permutation(numbers), CLICKS_PER_IMAGE):
            box = boxes[number - 1]
            shape = np.pad(objects[box] == number, 1)
            depth = ndimage.distance_transform_edt(shape, self.inputs.get("spacing"))
            position = rng.choice(np.argwhere(depth >= 0.6 * depth.max()))
            point = position - 1 + [side.start for side in box]
            yield self.segment(cs.grow_region, points=[point]), objects == number


def _read_pixels(path):
    return np.asarray(nibabel.load(path).dataobj) if ".nii" in path.suffixes else iio.imread(path)


def score_click(cases):
    for case in cases:
        for region, expected in case.simulate_clicks(case.truth):
            yield {"IoU": compute_iou(region, expected)}


def score_ventricle(cases):
    """A click in the larger lateral ventricle may give that one or both."""
    for case in cases:
        if case.parts is not None:
            both = case.parts == VENTRICLES
            cores, _ = ndimage.label(ndimage.binary_erosion(both))
            largest = cores == np.bincount(cores[cores > 0]).argmax()
            single = ndimage.binary_dilation(largest, iterations=3, mask=both)
            for region, _ in case.simulate_clicks(single.astype(np.uint8)):
                yield {"IoU": max(compute_iou(region, single), compute_iou(region, both))}


def score_strokes(cases):
    """On the object's widest slice only: a blot in its middle, and a ring 8 to 11 mm outside."""
    for case in cases:
        annotations = np.zeros(case.truth.shape, np.uint8)
        widest = np.count_nonzero(case.truth, (0, 1)).argmax()
        shape, spacing = case.truth[..., widest] > 0, case.inputs["spacing"][:2]
        depth = ndimage.distance_transform_edt(shape, spacing)
        distance = ndimage.distance_transform_edt(~shape, spacing)
        annotations[depth > depth.max() / 2, widest] = 1
        annotations[(distance > 8) & (distance < 11), widest] = 2
        yield {
            "Dice": compute_dice(case.segment(cs.graph_cut, scribbles=annotations) == 1, case.truth)
        }


def score_brain_mask(cases):
    for case in cases:
        yield {"Dice": compute_dice(case.segment_file(cs.brain_mask), case.truth)}


def score_tissues(cases):
    """Yield the gray and white matter Dice of each head that has a parcellation."""
    for case in cases:
        if case.parts is not None:
            predicted = np.where(np.isin(case.parts, MIXED), 0, case.segment_file(cs.brain_tissues))
            yield {
                "Dice, gray": compute_dice(predicted == 2, np.isin(case.parts, GRAY)),
                "Dice, white": compute_dice(predicted == 3, np.isin(case.parts, WHITE)),
                "Deep gray found": np.mean(predicted[np.isin(case.parts, DEEP)] == 2),
            }


def score_nuclei(cases):
    for case in cases:
        yield {"F1": compute_object_f1(case.segment(cs.nuclei), case.truth)}


def score_filaments(cases):
    """Yield the Dice of dark vessels inside the camera's round field."""
    for case in cases:
        illuminated = ndimage.binary_fill_holes(case.image[..., 0] > 20)
        field = ndimage.binary_erosion(illuminated, iterations=3)
        yield {
            "Dice": compute_dice(case.segment(cs.filaments, objects="dark", mask=field), case.truth)
        }


def score_spots(cases):
    """Yield the F1 of spot centers, each of which may match one reference point."""
    for case in cases:
        labels, annotations = case.segment(cs.spots), np.argwhere(case.truth)
        centers = ndimage.center_of_mass(labels > 0, labels, np.unique(labels[labels > 0]))
        near = (
            spatial.distance.cdist(np.reshape(centers, (-1, labels.ndim)), annotations)
            <= MAX_SPOT_DISTANCE
        )
        yield {"F1": 2 * near[linear_sum_assignment(near, maximize=True)].sum() / sum(near.shape)}


def score_learn(cases):
    """Train on the first image, and yield the object F1 of each other one."""
    first = next(cases)
    recipe = cs.Recipe([("learn_objects", {})])
    recipe = recipe.freeze(first.image, examples=first.truth, **first.inputs)
    for case in cases:
        yield {"F1": compute_object_f1(case.segment(recipe.run), case.truth)}


class Task(NamedTuple):
    data: str
    job: Callable
    targets: dict[str, float]  #: For the mean of each figure.

    @property
    def kind(self):
        return KINDS[self.data]

    def compute_rows(self, directory):
        paths = sorted((directory / self.data).glob("*_image.*"))
        if not paths:
            raise SystemExit(f"{directory / self.data} holds no NAME_image files.")
        return self.job(map(Case, paths))


TASKS = [
    Task("fibroblasts", score_nuclei, {"F1": 0.88}),
    Task("fibroblasts", score_click, {"IoU": 0.80}),
    Task("mixed_nuclei", score_nuclei, {"F1": 0.92}),
    Task("mixed_nuclei", score_click, {"IoU": 0.80}),
    Task("histology", score_nuclei, {"F1": 0.62}),
    Task("histology", score_click, {"IoU": 0.58}),
    Task("ovule", score_nuclei, {"F1": 0.70}),
    Task("phase", score_learn, {"F1": 0.90}),
    Task("bacteria", score_learn, {"F1": 0.82}),
    Task("mitochondria", score_learn, {"F1": 0.87}),
    Task("mitochondria", score_click, {"IoU": 0.60}),
    Task("retina", score_filaments, {"Dice": 0.75}),
    Task("spots", score_spots, {"F1": 0.83}),
    Task("lesion", score_click, {"IoU": 0.40}),
    Task("lesion", score_strokes, {"Dice": 0.78}),
    Task("liver", score_click, {"IoU": 0.70}),
    Task("liver", score_strokes, {"Dice": 0.88}),
    Task("heads", score_brain_mask, {"Dice": 0.95}),
    Task(
        "heads", score_tissues, {"Dice, gray": 0.85, "Dice, white": 0.89, "Deep gray found": 0.75}
    ),
    Task("heads", score_ventricle, {"IoU": 0.65}),
]
