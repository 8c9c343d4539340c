"""What holds for every method in the catalog."""

import doctest
import os
import pickle
import subprocess
import sys
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from helpers.phantoms import BALL, DISC, DISC_MASK, get_required_settings, get_requirements_module

import napari_classicseg as cs
from napari_classicseg.core import parallel
from napari_classicseg.methods.catalog import FAMILY_BY_METHOD, find_method

every_method = pytest.mark.parametrize(
    "method", [*map(find_method, FAMILY_BY_METHOD)], ids=list(FAMILY_BY_METHOD)
)
OFFSET_SENSITIVE_METHODS = {"brain_tissues"}  # Its bias field multiplies, so an offset counts.


@pytest.fixture(autouse=True)
def skip_what_does_not_apply(request):
    if method := getattr(request.node, "callspec", None) and request.node.callspec.params.get(
        "method"
    ):
        reasons = getattr(get_requirements_module(method), "DOES_NOT_APPLY", {})
        if reason := reasons.get(request.node.originalname):
            pytest.skip(reason)


def run_method(method, image, shape=None, /, **extra):
    return method(image, **get_required_settings(method, shape or np.shape(image)) | extra)


def get_labels(method, image, /, **extra):
    return np.asarray(run_method(method, image, **extra).labels)


@every_method
def test_result_has_its_declared_form(method):
    result = run_method(method, DISC)
    assert result.labels.shape == DISC.shape
    assert result.labels.dtype in (np.uint8, np.uint16)
    assert result.labels.any()
    if result.kind == "mask":
        assert result.labels.max() == 1
    for name, image in result.maps.items():
        assert image.shape == DISC.shape, name
        assert np.isfinite(image).all(), name
    for chart in result.charts.values():
        assert chart.bars or chart.curves or chart.image is not None
        if chart.create_call:
            name, settings = chart.create_call(chart.levels)
            assert set(settings) <= set(find_method(name).settings)
        if chart.compute_preview:
            shown = chart.compute_preview(chart.levels, (slice(None), slice(None)))
            assert (shown.reshape(DISC.shape) == result.labels).all()
    assert set(result.chosen) <= set(method.settings)
    if result.probabilities is not None:
        assert np.allclose(result.probabilities.sum(0)[result.labels > 0], 1, atol=1e-3)
    if result.stages:
        assert (result.stages[-1]().labels == result.labels).all()


@every_method
def test_storage_does_not_matter(method):
    expected = get_labels(method, DISC)
    dtypes = ["i2", "u2", "i8", "f2", "f4", "f8", ">u2", ">f4"]
    forms = {dtype: DISC.astype(dtype) for dtype in dtypes} | {
        "writable": DISC.copy(),
        "Fortran": np.asfortranarray(DISC),
        "strided": DISC.repeat(2, 1)[:, ::2],
        "dask": da.from_array(DISC, (20, 30)),
        "list": DISC.tolist(),
    }
    for name, image in forms.items():
        assert (get_labels(method, image) == expected).all(), name
        assert (np.asarray(image) == DISC).all(), name


@every_method
def test_scale_and_offset_do_not_matter(method):
    expected = get_labels(method, DISC)
    transforms = {
        "12 bits": lambda x: np.uint16(16) * x,
        "0 to 1": lambda x: x / 255,
        "tiny": lambda x: x * 1e-9,
        "uint32": lambda x: np.uint32(10**7) * x,
        "int64": lambda x: np.int64(10**7) * x,
    }
    if method.name not in OFFSET_SENSITIVE_METHODS:
        transforms |= {"CT": lambda x: x - np.int16(1000), "high": lambda x: x + 1e6}
    for name, transform in transforms.items():
        labels = method(
            transform(DISC), **get_required_settings(method, transform=transform)
        ).labels
        assert (labels == expected).all(), name


@every_method
def test_memory_does_not_follow_the_range_of_values(method):
    run_method(method, DISC * np.int64(3))
    tracemalloc.start()
    run_method(method, DISC * np.int64(10**7))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@every_method
def test_unit_does_not_matter(method):
    image, spacing = (DISC, (1.5, 1)) if method.planar else (BALL, (2, 1, 1))
    first, second = (get_labels(method, image, spacing=np.multiply(spacing, k)) for k in (1, 1e-6))
    assert (first == second).all()


@every_method
def test_missing_pixels_get_label_0_and_do_not_spread(method):
    image, holes = DISC.astype(np.float32), ([3, 22, 40], [50, 30, 5])
    image[holes] = np.nan, np.inf, -np.inf
    result = run_method(method, image)
    assert not result.labels[holes].any()
    assert any("3 pixels" in notice for notice in result.notices)
    assert (result.labels == get_labels(method, DISC, mask=np.isfinite(image))).all() or (
        method.name == "brain_tissues"  # A mask also tells it where the brain is.
    )
    assert ((result.labels > 0) == (get_labels(method, DISC) > 0)).mean() > 0.97


@every_method
def test_the_outside_of_a_mask_has_no_influence(method):
    mask = np.pad(np.ones((42, 56), np.uint8), [(2, 4), (5, 3)])
    expected = get_labels(method, DISC, mask=mask)
    assert not expected[mask == 0].any()
    garbage = np.where(mask, DISC, np.random.default_rng(1).choice([np.nan, 1e9, -5], mask.shape))
    for form in (mask * 255, mask * np.arange(1, 65), mask > 0):
        assert (get_labels(method, garbage, mask=form) == expected).all()
    with pytest.raises(cs.InputError, match="empty"):
        run_method(method, DISC, mask=mask * 0)
    with pytest.raises(cs.InputError, match="shape"):
        run_method(method, DISC, mask=mask[1:])


@every_method
def test_constant_image_gives_one_region_and_a_notice(method):
    result = run_method(method, np.full(DISC.shape, 7))
    assert any("constant" in notice for notice in result.notices)
    if not method.needs_annotations and not any(
        map(np.ndim, get_required_settings(method).values())
    ):
        assert (result.labels == (not method.finds_objects)).all()


@every_method
@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_binary_image_is_segmented(method, dtype):
    result = run_method(method, DISC_MASK.astype(dtype))
    assert result.labels.shape == DISC_MASK.shape
    if method.kind == "classes" and method.scaling == "summary":
        assert (result.labels == DISC_MASK + 1).all()


@every_method
def test_odd_shapes_are_kept(method):
    for image in (DISC[24:25], DISC[:, 32:33], BALL[:, :, 12:15], BALL[:, :, 12:16]):
        if image.ndim == 2 or not method.planar:
            assert run_method(method, image).labels.shape == image.shape
    settings = get_required_settings(method)
    padded = {key: value[None] for key, value in settings.items() if np.shape(value) == DISC.shape}
    padded |= (
        {"points": [(0, *point) for point in settings["points"]]} if "points" in settings else {}
    )
    padded |= (
        {"box": get_required_settings(method, (1, *DISC.shape))["box"]} if "box" in settings else {}
    )
    assert (method(DISC[None], **settings | padded).labels == get_labels(method, DISC)[None]).all()


@every_method
@pytest.mark.parametrize("channels", [2, 3, 5])
def test_labels_are_independent_of_channel_axis(method, channels):
    image = np.stack([np.roll(DISC, shift % 2, 1) for shift in range(channels)])
    first = run_method(method, image, DISC.shape, channel_axis=0)
    last = run_method(method, np.moveaxis(image, 0, -1), DISC.shape, channel_axis=-1)
    assert (first.labels == last.labels).all()
    assert all(first.charts.values())
    assert all(np.ndim(part) in (2, 3) for part in first.maps.values())


@every_method
def test_threads_do_not_matter(method, monkeypatch):
    image = np.tile(DISC, (20, 18))
    monkeypatch.setattr(parallel, "THREAD_COUNT", 3)
    many = get_labels(method, image)
    monkeypatch.setattr(parallel, "THREAD_COUNT", 1)
    assert (get_labels(method, image) == many).all()


@every_method
def test_bad_input_is_refused(method):
    for name, setting in method.settings.items():
        if setting.choices or np.isfinite(setting.range.low):
            wrong = "wrong" if setting.choices else setting.range.low - 1
            with pytest.raises(cs.InputError, match=f"`{name}` is {wrong!r}, but it must be"):
                run_method(method, DISC, **{name: wrong})
    with pytest.raises(cs.InputError, match="2-D or 3-D"):
        run_method(method, np.zeros((3, 4, 5, 6)))
    with pytest.raises(cs.InputError, match="complex"):
        run_method(method, DISC * 1j)
    with pytest.raises(cs.InputError, match="no setting `colour`"):
        run_method(method, DISC, colour=1)
    if method.planar:
        with pytest.raises(cs.InputError, match="works in 2-D"):
            run_method(method, BALL)


@every_method
def test_oversized_input_is_refused_before_loading(method):
    def fail_on_read(block):
        raise AssertionError("The image was read.")

    shape = (10**7, 10**7)
    huge = [np.broadcast_to(np.uint8(0), shape)]
    if method.scaling == "memory":
        huge.append(da.zeros(shape, chunks=10**6).map_blocks(fail_on_read, meta=np.empty((0, 0))))
    for image in huge:
        with pytest.raises(cs.InputError, match=r"limit is .* Crop it"):
            method(image, **get_required_settings(method))


@every_method
def test_progress_rises_and_cancels(method):
    class CancelError(Exception):
        pass

    def cancel(done, total):
        if len(seen) > 1:
            raise CancelError
        seen.append(done)

    seen = []
    run_method(method, DISC, progress=lambda done, total: seen.append(done / total))
    assert seen == sorted(seen)
    assert seen[-1] == 1
    seen.clear()
    with pytest.raises(CancelError):
        run_method(method, DISC, progress=cancel)


@every_method
def test_declaration_is_complete(method):
    assert getattr(cs, method.name) is method is pickle.loads(pickle.dumps(method))
    assert all(method.get_setting_help(name) for name in method.settings)


@pytest.mark.parametrize("name", [*FAMILY_BY_METHOD, "measure", "compare", "Recipe"])
def test_docstring_example_passes(name):
    test = doctest.DocTestParser().get_doctest(
        getattr(cs, name).__doc__, {"cs": cs, "np": np}, name, None, None
    )
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted
    assert not failed


def test_many_objects_keep_their_labels():
    dots = np.kron(np.ones((260, 260)), np.pad(np.ones((3, 3)), 1)).astype(np.uint8)
    centers = np.argwhere(dots[::1, ::1] & (np.indices(dots.shape) % 5 == 2).all(0))
    results = {
        "split_objects": cs.split_objects(None, labels=dots),
        "nuclei": cs.nuclei(dots, diameter=3),
        "watershed": cs.watershed(dots, relief="inverted"),
        "seeded watershed": cs.watershed(dots, points=centers),
        "grow_competing": cs.grow_competing(dots, points=centers),
        "grow_all": cs.grow_all(dots),
        "split_merge": cs.split_merge(dots),
    }
    results["clean_labels"] = cs.clean_labels(None, labels=results["split_objects"].labels)
    for name, result in results.items():
        assert len(np.setdiff1d(result.labels[*centers.T], 0)) == 67_600, name


@pytest.mark.parametrize("flags", [[], ["-OO"]])
def test_the_api_loads_no_toolkit(flags, tmp_path):
    code = """
import sys, napari_classicseg as cs
assert "numba" not in sys.modules
[getattr(cs, name) for name in cs.__all__]
print(cs.threshold([[1, 5]], level=3).labels, {"napari", "qtpy", "PyQt6"} & set(sys.modules))
"""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, *flags, "-c", code]
    output = subprocess.check_output(command, text=True, cwd=tmp_path, env=environment)
    assert output == "[[0 1]] set()\n"
