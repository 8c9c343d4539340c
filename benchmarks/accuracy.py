"""Score the methods on public data. Usage: accuracy.py DIRECTORY [SET or JOB...]

docs/figures.md describes the directory. The first table has the general methods on all images, then
on the even and the odd ones: defaults were chosen on the even half. The second has the scientific
jobs, on the sets in DIRECTORY/jobs.
"""

import sys
from pathlib import Path

import nibabel
import numpy as np
from accuracy_tasks import TASKS
from PIL import Image
from quality import compute_object_f1, count_overlaps
from scipy.io import loadmat
from scipy.optimize import linear_sum_assignment

import napari_classicseg as cs


def get_task_name(function):
    return function.__name__.removeprefix("score_")


def read_pixels(path, mode=None):
    with Image.open(path) as picture:
        return np.asarray(picture.convert(mode) if mode else picture)


def score_brain(directory):
    """Yield the tissue Dice on a clean, a biased and a noisy copy of a simulated T1."""
    t1 = nibabel.load(directory / "brain/t1_2mm.nii.gz").get_fdata()
    truth = np.asarray(nibabel.load(directory / "brain/labels_2mm.nii.gz").dataobj)
    x, y, z = np.ix_(*(np.linspace(-1, 1, n) for n in t1.shape))
    biased = t1 * np.exp(0.22 * x - 0.25 * y**2 + 0.2 * np.sin(2 * z) + 0.15 * x * y)
    real, imaginary = np.random.default_rng(0).normal(
        0, 0.07 * t1[truth == 3].mean(), (2, *t1.shape)
    )
    mask = cs.compare(cs.brain_mask(t1), truth > 0).dice[1]
    for scan in (t1, biased, np.hypot(biased + real, imaginary)):
        result = cs.brain_tissues(scan, mask=truth, spacing=2)
        dice = cs.compare(result, truth).dice
        yield {f"Dice, {name}": dice[k] for k, name in result.names.items()} | {"Dice, mask": mask}


def score_nuclei(directory):
    """Yield the object F1 on each fluorescence image."""
    for path in sorted(directory.glob("nuclei/images/fluo*")):
        truth = read_pixels(directory / "nuclei/truth" / path.name)
        f1 = compute_object_f1(
            cs.nuclei(read_pixels(path, "L")).labels, truth, np.linspace(0.5, 0.95, 10)
        )
        yield {"F1 at IoU 0.5": f1[0], "mean F1 to IoU 0.95": np.mean(f1)}


def score_pages(directory):
    """Yield the F-measure of the ink on each scanned page."""
    for path in sorted(directory.glob("pages/images/*")):
        ink = read_pixels(directory / "pages/truth" / path.name, "L") < 128
        yield {
            "F": cs.compare(
                cs.adaptive_threshold(read_pixels(path, "L"), objects="dark"), ink
            ).dice[1]
        }


def score_textures(directory):
    """Yield the pixel accuracy on each texture mosaic, under the best class assignment."""
    truth = read_pixels(directory / "textures/truth.png", "L")
    for path in sorted(directory.glob("textures/images/*")):
        table = count_overlaps(truth, cs.textons(read_pixels(path, "L"), classes=5).labels)
        yield {"accuracy": table[linear_sum_assignment(table, maximize=True)].sum() / truth.size}


def score_photos(directory):
    """Yield the agreement of four partitions with the human segmentations of each photograph."""
    for path in sorted(directory.glob("photos/images/*")):
        (people,) = loadmat(directory / f"photos/truth/{path.stem}.mat")["groundTruth"]
        truths, image = (
            [person["Segmentation"].item() for person in people],
            read_pixels(path, "RGB"),
        )
        components = cs.superpixels(image, count=400, channel_axis=-1).labels
        row = {
            "400 superpixels, achievable accuracy": np.mean(
                [count_overlaps(t, components).max(0).sum() / t.size for t in truths]
            )
        }
        for method, settings in (
            (cs.mean_shift, {"min_size": 1000}),
            (cs.merge_regions, {}),
            (cs.normalized_cut, {}),
        ):
            result = method(image, channel_axis=-1, **settings)
            row[f"`{method.name}`, covering"] = np.mean(
                [cs.compare(result, t).covering for t in truths]
            )
        yield row


def score_scribbles(directory):
    """Yield the IoU of a graph cut from the given strokes on each photograph."""
    for path in sorted(directory.glob("scribbles/images/*")):
        strokes = read_pixels(directory / f"scribbles/strokes/{path.stem}.png")
        truth = read_pixels(directory / f"scribbles/truth/{path.stem}.png", "L")
        predicted = cs.graph_cut(
            read_pixels(path, "RGB"), scribbles=strokes, channel_axis=-1
        ).labels
        certain = np.isin(truth, (0, 255))
        yield {"IoU": cs.compare(predicted[certain] == 1, truth[certain] == 255).iou[1]}


def print_general(directory, requested):
    """Print the table of the general methods, for the `requested` sets or for all."""
    tasks = (score_brain, score_nuclei, score_pages, score_textures, score_photos, score_scribbles)
    tasks = [task for task in tasks if get_task_name(task) in requested or not requested]
    if tasks:
        print("| Data | Figure | All | Even | Odd |\n|---|---|--:|--:|--:|")
    for task in tasks:
        rows = list(task(directory))
        for figure in rows[0]:
            values = [row[figure] for row in rows]
            means = map(np.mean, (values, values[::2], values[1::2]))
            shown = " | ".join(f"{mean:.3f}" for mean in means)
            print(f"| {get_task_name(task)} | {figure} | {shown} |", flush=True)


def print_scientific(directory, requested):
    """Print the table of the scientific jobs, for the `requested` jobs and sets or for all."""
    tasks = [
        task
        for task in TASKS
        if not requested or {get_task_name(task.job), task.data} & {*requested}
    ]
    if tasks:
        print("\n| Kind of image | Job | Figure | Cases | Mean | Worst | Target |")
        print("|---|---|---|--:|--:|--:|--:|")
    for task in tasks:
        rows = list(task.compute_rows(directory / "jobs"))
        for figure, target in task.targets.items():
            values = [row[figure] for row in rows]
            scores = f"{len(values)} | {np.mean(values):.3f} | {min(values):.3f} | {target:.2f}"
            print(f"| {task.kind} | {get_task_name(task.job)} | {figure} | {scores} |", flush=True)


if __name__ == "__main__":
    directory, *requested = sys.argv[1:]
    print_general(Path(directory), requested)
    print_scientific(Path(directory), requested)
