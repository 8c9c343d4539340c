"""The signals by which a workspace reports its changes."""

from psygnal import Signal, SignalGroup

from .state import WorkspaceState


class WorkspaceEvents(SignalGroup):
    """Each signal is emitted only if its own value has changed.

    All values are updated before the first signal, and the signals are emitted in this order.
    """

    image_changed = Signal(object)  #: The `ActiveImage`, or None.
    state_changed = Signal(WorkspaceState, WorkspaceState)  #: The previous and the current state.
    selection_changed = Signal(str)  #: The name of the selected step, or "".
