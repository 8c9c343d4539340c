"""The states of a preview, and the transitions between them."""

from enum import Enum, auto


class PreviewState(Enum):
    BLOCKED = auto()  #: An image, a step or one of the step's inputs is missing.
    SCHEDULED = auto()  #: The inputs have changed. The event loop is about to start a job.
    SUSPENDED = auto()  #: The inputs have changed, but the dock is inactive.
    ESTIMATING_CHANNEL = auto()  #: A job selects the channel of a step that specifies none.
    WAITING_FOR_RUN = auto()  #: The step is too slow to start without a click on Run.
    COMPUTING = auto()
    READY = auto()  #: The labels match the workspace. Their diagnostics may still be pending.
    DRAGGING = auto()  #: The plot writes to the preview layer directly.
    CANCELLED = auto()
    FAILED = auto()


#: The user can change an input or start a drag in any state.
_USER_TARGETS = {PreviewState.SCHEDULED, PreviewState.SUSPENDED, PreviewState.DRAGGING}
_OTHER_TARGETS = {
    PreviewState.SCHEDULED: {
        PreviewState.BLOCKED,
        PreviewState.ESTIMATING_CHANNEL,
        PreviewState.WAITING_FOR_RUN,
        PreviewState.COMPUTING,
        PreviewState.CANCELLED,
        PreviewState.FAILED,
    },
    # An export starts even if the dock is inactive.
    PreviewState.SUSPENDED: {PreviewState.BLOCKED, PreviewState.COMPUTING, PreviewState.FAILED},
    PreviewState.ESTIMATING_CHANNEL: {PreviewState.CANCELLED, PreviewState.FAILED},
    PreviewState.COMPUTING: {PreviewState.READY, PreviewState.CANCELLED, PreviewState.FAILED},
}


def is_valid_transition(previous: PreviewState, current: PreviewState) -> bool:
    return current in _USER_TARGETS or current in _OTHER_TARGETS.get(previous, ())
