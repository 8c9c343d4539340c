"""Evaluates and caches step nodes. Docks, recipes and batches all run their steps through it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.image import Image
from ..core.method import Method
from ..core.method_call import MethodCall
from ..core.progress import track_progress, use_preview_callback
from ..core.result import Segmentation
from ..core.scan import Scan
from ..core.settings import Role
from ..core.validation import apply_user_mask, as_image, check_memory
from ..numerics.histograms.intensity import select_channel
from .calibration import get_calibrated_settings
from .frames import MAX_IN_MEMORY_PIXELS, get_frame_image, has_seeds, restrict_step_to_frame
from .nodes import PROBABILITIES, NodeLink, StepNode, get_output, sort_topologically
from .shared_fit import MethodArguments, fit_pooled_frames, select_frames_to_pool
from .step import ChannelSelection, RecipeStep
from .time_series import SeriesAccumulator, extract_frame_result, run_series_method

MAX_CACHED_IMAGES = 4  #: The number of combinations of a channel and a mask that a frame caches.


class Executor:
    """Runs nodes on a scan.

    It caches the results of one frame and those of whole series. The caches are weak, so a result
    is released together with its node.
    """

    def __init__(self, scan: Scan, max_loaded_pixels: int = 0) -> None:
        self.scan = scan
        #: A lazy frame of up to this many pixels is loaded once.
        self.max_loaded_pixels = max_loaded_pixels
        self.series_results: WeakKeyDictionary[StepNode, Segmentation] = WeakKeyDictionary()
        self._fit_cache: WeakKeyDictionary[StepNode, MethodCall | None] = WeakKeyDictionary()
        self._initial_values_cache = WeakKeyDictionary[StepNode, dict[str, object]]()
        self._current_frame: FrameExecutor | None = None

    def get_frame(self, frame_index: int) -> FrameExecutor:
        """Return the executor of one frame. Only the most recently requested one is cached."""
        frame_executor = self._current_frame
        if frame_executor is None or frame_executor.frame_index != frame_index:
            frame_executor = FrameExecutor(self, frame_index)
            self._current_frame = frame_executor
        return frame_executor

    def run_all_frames(self, nodes: Sequence[StepNode]) -> list[Segmentation]:
        """Return one result for each node, with labels of the shape `scan.label_shape`.

        Charts and fitted values are those of the first frame.
        """
        scan = self.scan
        if scan.frame_count == 1:
            results = [self.get_frame(0).get_result(node) for node in nodes]
            return [
                replace(result, labels=scan.stack_frames([result.labels])) for result in results
            ]
        for node in sort_topologically(nodes):
            if node.base is None and node.step.method_spec.over_frames:
                self.run_series_step(node)
        pending_nodes = [node for node in nodes if node not in self.series_results]
        self._run_frame_by_frame(pending_nodes)
        return [self.series_results[node] for node in nodes]

    def _run_frame_by_frame(self, nodes: Sequence[StepNode]) -> None:
        """Run `nodes` on each frame in turn, and store their results in `series_results`."""
        accumulators = {node: SeriesAccumulator(self.scan) for node in nodes}
        frame_indices = range(self.scan.frame_count if nodes else 0)
        for frame_index in track_progress(frame_indices, fraction=0.95):
            frame_executor = FrameExecutor(self, frame_index)
            try:
                with use_preview_callback(None):
                    for node, accumulator in accumulators.items():
                        accumulator.add_frame(frame_executor.get_result(node))
            except InputError as error:
                raise InputError(f"In frame {frame_index}: {error}") from error
        results = {node: accumulator.build_result() for node, accumulator in accumulators.items()}
        self.series_results.update(results)

    def run_series_step(self, node: StepNode) -> Segmentation:
        """Return the cached result of a step that takes the labels of all frames at once."""
        if node not in self.series_results:
            dependencies = sort_topologically([node])[:-1]
            results = dict(zip(dependencies, self.run_all_frames(dependencies), strict=True))
            arrays: dict[str, ArrayLike] = {
                key: get_output(results[link.node], link.output_name)
                for key, link in node.links.items()
            }
            if node.mask is not None:
                arrays["mask"] = node.mask
            self.series_results[node] = run_series_method(node.step, arrays, self.scan)
        return self.series_results[node]

    def get_initial_values(
        self, node: StepNode, image: Image, settings: Mapping[str, object]
    ) -> dict[str, object]:
        """Return values for the required settings that are unset.

        They substitute for settings, so those computed on one frame are reused for all frames.
        """
        if node not in self._initial_values_cache:
            method = node.step.method_spec
            self._initial_values_cache[node] = compute_initial_values(method, image, settings)
        return self._initial_values_cache[node]

    def get_fit(self, node: StepNode) -> MethodCall | None:
        """Return the call that applies one fit, made on the whole scan, to any frame."""
        node = node.uncorrected
        if node not in self._fit_cache:
            self._fit_cache[node] = self._compute_fit(node)
        return self._fit_cache[node]

    def _compute_fit(self, node: StepNode) -> MethodCall | None:
        if self.scan.frame_count == 1:
            return self.get_frame(0).get_result(node).frozen
        frame_arguments = []
        for frame_index in select_frames_to_pool(node.step, self.scan):
            frame_executor = FrameExecutor(self, frame_index)
            arguments = frame_executor.build_arguments(node, node.step, is_pooled=True)
            if arguments is not None:
                frame_arguments.append(arguments)
        return fit_pooled_frames(node.step.method_spec, frame_arguments)


class _CachedImage(NamedTuple):
    """A validated image, with the inputs from which it was created."""

    channel: ChannelSelection
    source_arrays: tuple[object, ...]  #: Compared by identity.
    image: Image | None

    def matches(self, channel: ChannelSelection, source_arrays: Sequence[object]) -> bool:
        pairs = zip(self.source_arrays, source_arrays, strict=True)
        return all(cached is array for cached, array in pairs) and self.channel == channel


class FrameExecutor:
    """Runs nodes on one frame of an executor's scan, and caches their images and results."""

    def __init__(self, executor: Executor, frame_index: int) -> None:
        self._executor = executor
        self._scan = executor.scan
        self.frame_index = frame_index
        self.results: WeakKeyDictionary[StepNode, Segmentation] = WeakKeyDictionary()
        self._series_slices: WeakKeyDictionary[StepNode, Segmentation] = WeakKeyDictionary()
        self._image_cache: list[_CachedImage] = []  #: The newest entry is first.

    def get_result(self, node: StepNode) -> Segmentation:
        """Return the node's result, computing only what is not cached."""
        # A loop and not a recursion, since there may be thousands of corrections.
        pending_corrections = []
        result = self.results.get(node)
        while result is None and node.base is not None:
            pending_corrections.append(node)
            node = node.base
            result = self.results.get(node)
        if result is None:
            result = self._run_step(node)
            self.results[node] = result
        if not pending_corrections:
            return result
        image = self.get_image(node)
        if image is None:
            return result
        for corrected_node in reversed(pending_corrections):
            assert corrected_node.correction is not None
            result = corrected_node.correction.apply(result, image, self.frame_index)
        self.results[pending_corrections[0]] = result
        if node.base is not None:  # Otherwise each correction would retain a copy of the labels.
            self.results.pop(node, None)
        return result

    def get_image(self, node: StepNode) -> Image | None:
        """Return the input image of the node's method, or None if its linked mask is empty."""
        method = node.step.method_spec
        if method.scaling == "memory":  # Refuse an oversized frame before loading it.
            check_memory(math.prod(self._scan.shape), method.bytes_per_pixel)
        linked_pixels = self._get_linked_array(node.links.get("image"))
        linked_mask = self._get_linked_array(node.links.get("mask"))
        source_arrays = (node.image, node.mask, linked_pixels, linked_mask)
        for cached in self._image_cache:
            if cached.matches(node.step.channel, source_arrays):
                return cached.image
        image = _apply_linked_mask(self._create_image(node, linked_pixels), linked_mask)
        entry = _CachedImage(node.step.channel, source_arrays, image)
        self._image_cache = [entry, *self._image_cache[: MAX_CACHED_IMAGES - 1]]
        return image

    def build_arguments(
        self, node: StepNode, step: RecipeStep, is_pooled: bool = False
    ) -> MethodArguments | None:
        """Return the arguments of the step's method, or None if this frame has nothing to label.

        `step` is `node.step` or its frozen form. If `is_pooled`, the frame contributes to a shared
        fit, so it needs no seeds of its own.
        """
        image = self.get_image(node)
        if image is None:
            return None
        frame_step = restrict_step_to_frame(step, self._scan, self.frame_index)
        settings = dict(frame_step.settings)
        settings.update(get_calibrated_settings(step, image))
        for key in node.links.keys() & step.get_keys_with_role(Role.ARRAY):
            if step.inputs.get(key):  # A frozen step has no links to its training data.
                settings[key] = self._get_linked_setting(key, node.links[key], image)
        arguments = MethodArguments(image, settings)
        if "scribbles" in node.links and step.inputs.get("scribbles"):
            return arguments if np.any(settings["scribbles"]) else None
        has_seeds_only_elsewhere = has_seeds(step) and not has_seeds(frame_step)
        needs_seeds = (
            step.method_spec.needs_annotations and settings.get("fit") is None and not is_pooled
        )
        if needs_seeds and has_seeds_only_elsewhere and self._scan.frame_count > 1:
            return None
        return arguments

    def _run_step(self, node: StepNode) -> Segmentation:
        """Call the method of an uncorrected node on this frame."""
        step = node.step
        method = step.method_spec
        if method.over_frames:
            series_result = self._executor.run_series_step(node)
            return extract_frame_result(series_result, self._scan, self.frame_index)
        if node.shared_fit and method.freezes and self._scan.frame_count > 1:
            step = step.with_fit(self._executor.get_fit(node))
        arguments = self.build_arguments(node, step)
        if arguments is None:
            empty_labels = np.zeros(self._scan.shape, np.uint8)
            notice = "There is no seed, or the mask is empty, so nothing was labeled."
            return Segmentation(empty_labels, method.kind, notices=[notice])
        image, settings = arguments
        initial_values = self._executor.get_initial_values(node, image, settings)
        settings = {**settings, **initial_values}
        result = step.method_spec(image, **settings)
        result.chosen |= initial_values
        if method.keeps_classes:
            self._copy_class_names(result, node.links.get("labels"))
        return result

    def _copy_class_names(self, result: Segmentation, labels_link: NodeLink | None) -> None:
        """Give `result` the class names and the kind of the linked labels, in place."""
        if labels_link is None or labels_link.output_name:
            return
        input_result = self._get_labels_result(labels_link.node)
        result.names = result.names or dict(input_result.names)
        if result.kind == "mask":  # By its labels alone, one object is the same as a mask.
            result.kind = input_result.kind

    def _get_labels_result(self, node: StepNode) -> Segmentation:
        """Return a result that may lack its maps, reusing a run over all frames if there is one."""
        series_result = self._executor.series_results.get(node)
        if node not in self.results and series_result:
            frame_result = extract_frame_result(series_result, self._scan, self.frame_index)
            return self._series_slices.setdefault(node, frame_result)
        return self.get_result(node)

    def _get_linked_array(self, link: NodeLink | None) -> Array | None:
        if link is None:
            return None
        if link.output_name:
            return get_output(self.get_result(link.node), link.output_name)
        return self._get_labels_result(link.node).labels

    def _get_linked_setting(self, key: str, link: NodeLink, image: Image) -> Array:
        """Return the linked array in the form that the setting `key` requires."""
        array = self._get_linked_array(link)
        assert array is not None
        if key == PROBABILITIES and array.shape == image.shape:
            return np.array([1 - array, array])  # A single map is the second of two classes.
        if key == "scribbles" and image.valid is not None:
            # An earlier step does not know the mask, so its objects outside it are not an error.
            return array * image.valid.reshape(image.shape)
        return array

    def _create_image(self, node: StepNode, linked_pixels: Array | None) -> Image:
        """Validate `linked_pixels`, or else this frame of `node.image` or of the scan."""
        if linked_pixels is not None:
            image = self._create_linked_image(node, linked_pixels)
            return _select_channels(image, node.step.channel)
        scan = self._scan if node.image is None else self._scan.with_labels(node.image)
        pixel_count = math.prod(scan.shape)
        is_small_series_frame = pixel_count <= MAX_IN_MEMORY_PIXELS and scan.frame_count > 1
        should_load = pixel_count <= self._executor.max_loaded_pixels or is_small_series_frame
        return get_frame_image(scan, self.frame_index, node.mask, node.step.channel, should_load)

    def _create_linked_image(self, node: StepNode, pixels: Array) -> Image:
        """Validate an earlier step's output as an image, inferring its channel axis."""
        scan = self._scan
        channel_axis: int | None = None
        if node.links["image"].output_name == PROBABILITIES:
            channel_axis = 0
        elif pixels.ndim > len(scan.shape):
            channel_axis = -1 if scan.channel_axis is None else scan.channel_axis
        mask = scan.select_frame(self.frame_index, node.mask)
        is_rgb = bool(scan.rgb and channel_axis and pixels.shape[channel_axis] == 3)
        return as_image(pixels, mask, scan.spacing, channel_axis, is_rgb)


def _select_channels(image: Image, selection: ChannelSelection) -> Image:
    if selection is None:
        return image
    if isinstance(selection, list):
        channels = [select_channel(image, channel).gray for channel in selection]
        return image.with_data(np.stack(channels, -1))
    return select_channel(image, selection)


def _apply_linked_mask(image: Image, mask: Array | None) -> Image | None:
    """Return `image` restricted to `mask`, or None if no valid pixel remains."""
    if mask is None:
        return image
    remaining_pixels = (image.to_internal_shape(mask, "mask") != 0) & image.get_valid_mask()
    return apply_user_mask(image, mask) if remaining_pixels.any() else None


def compute_initial_values(
    method: Method, image: Image, settings: Mapping[str, object]
) -> dict[str, object]:
    """Return values for the required settings that a dock's user has not set yet."""
    missing_keys = [
        key
        for key, setting in method.settings.items()
        if setting.required and settings.get(key) is None
    ]
    if not (missing_keys and method.start):
        return {}
    placeholders = dict.fromkeys(missing_keys, 0)  # So that the other settings can be validated.
    values = method.start(image, method.validate_settings({**settings, **placeholders}))
    return {key: values[key] for key in missing_keys}
