"""Notices that several volume formats share."""

NO_ORIENTATION = (
    "The file has no orientation, so it does not say which side is left, anterior or superior. "
    "Check that on a known landmark."
)
NO_VOXEL_SIZE = "The file gives no voxel size, so sizes have no physical unit. Give the spacing."


def describe_non_time_axis(length: int, reason: str) -> str:
    """Return the notice for an axis that is read as frames, although it may not be time."""
    return (
        f"The file does not state that its axis of length {length} is time ({reason}). Each index "
        "along it is processed as an independent frame."
    )
