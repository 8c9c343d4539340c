"""Lookup of DICOM attributes for one frame of a classic or an enhanced multi-frame file."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import DataElement, Dataset


class FrameAttributes:
    """The attributes of a frame: its own functional groups, the shared ones, then the header."""

    def __init__(self, header: Dataset, frame_index: int) -> None:
        self.header = header
        self.frame_index = frame_index
        per_frame = header.get("PerFrameFunctionalGroupsSequence") or []
        shared = header.get("SharedFunctionalGroupsSequence") or []
        self._groups = [*per_frame[frame_index : frame_index + 1], *shared[:1]]
        self._datasets = [item for group in self._groups for item in _iterate_first_items(group)]
        self._datasets.append(header)
        self._tags = {tag for dataset in self._datasets for tag in dataset.keys()}  # noqa: SIM118

    def find_group_item(self, keyword: str) -> Dataset | None:
        """The item of the functional group sequence `keyword`."""
        return next((group[keyword][0] for group in self._groups if group.get(keyword)), None)

    def find_dataset(self, keyword: str) -> Dataset | None:
        """The most specific dataset in which `keyword` is not empty."""
        from pydicom.datadict import tag_for_keyword

        tag = tag_for_keyword(keyword)
        if tag is None or tag not in self._tags:
            return None
        return next(
            (dataset for dataset in self._datasets if tag in dataset and not dataset[tag].is_empty),
            None,
        )

    def get_strings(self, *keywords: str) -> tuple[str, ...]:
        """The values of the first of `keywords` that is not empty."""
        for keyword in keywords:
            if (dataset := self.find_dataset(keyword)) is not None:
                return tuple(map(str, _get_values(dataset[keyword])))
        return ()

    def get_numbers(self, *keywords: str) -> tuple[float, ...]:
        return tuple(map(float, self.get_strings(*keywords)))

    def get_number(self, *keywords: str) -> float | None:
        return next(iter(self.get_numbers(*keywords)), None)

    def get_vector_element(self, *keywords: str) -> float | None:
        """This frame's element of the first of `keywords` that lists one value per frame."""
        for keyword in keywords:
            if (dataset := self.find_dataset(keyword)) is not None:
                return float(_get_values(dataset[keyword])[self.frame_index])
        return None


def _iterate_first_items(dataset: Dataset) -> Iterator[Dataset]:
    """The first item of each standard sequence in `dataset`, recursively."""
    for tag in sorted(dataset.keys()):
        if not tag.is_private and dataset[tag].VR == "SQ" and dataset[tag].value:
            yield dataset[tag].value[0]
            yield from _iterate_first_items(dataset[tag].value[0])


def _get_values(element: DataElement) -> list[str | float]:
    return element.value if element.VM > 1 else [element.value]
