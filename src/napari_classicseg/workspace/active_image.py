"""The image on which a workspace runs its steps."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..core.errors import InputError
from ..core.scan import Scan
from ..pipeline.executor import Executor
from ..pipeline.step import ChannelSelection

MAX_CACHED_PIXELS = 1 << 27  #: A lazy frame of up to this many pixels is loaded once and cached.


def format_image_name(path: Path, series: int) -> str:
    """Return the `ActiveImage.name` of one series in a file."""
    return f"{path.resolve()}#{series}"


def format_annotation_key(name: str, shape: Sequence[int]) -> str:
    """Return the key of an image's annotations, which is stored in session files.

    Annotations are in pixel coordinates, so they are valid for only one `shape` of an image.
    """
    return f"{name} ({' x '.join(map(str, shape))})"


@dataclass(frozen=True, eq=False)
class ActiveImage:
    """A scan, with its identity and the layers and the file that it comes from."""

    scan: Scan
    name: str = ""  #: Constant for as long as it is the same image.
    #: The index in the file of each of the scan's channels. Steps use the file's indices.
    channels: Sequence[int] = ()
    #: Equal for the same pixels, read in the same way.
    identity: Hashable = None
    layer_ids: Sequence[Hashable] = ()  #: Of the layers that show it.
    path: Path | None = None
    #: It was computed from a file in a way that no step can reproduce.
    is_derived: bool = False

    @property
    def annotation_key(self) -> str:
        return format_annotation_key(self.name, self.scan.label_shape)

    @cached_property
    def executor(self) -> Executor:
        return Executor(self.scan, MAX_CACHED_PIXELS)

    @property
    def has_all_channels(self) -> bool:
        """Whether the scan's channel indices equal the file's."""
        return list(self.channels) == list(range(len(self.channels)))

    def to_scan_channel(self, selection: ChannelSelection) -> ChannelSelection:
        """Convert a step's channel indices from the file's to the scan's. Names are unchanged."""
        if selection is None:
            return None
        if isinstance(selection, list):
            return [self._to_scan_index(channel) for channel in selection]
        return self._to_scan_index(selection)

    def _to_scan_index(self, channel: int | str) -> int | str:
        if not isinstance(channel, int) or not self.channels:
            return channel
        if channel not in self.channels:
            raise InputError(
                f"The step is for channel {channel}, which this image lacks. Choose another."
            )
        return list(self.channels).index(channel)
