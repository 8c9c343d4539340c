"""Keeps the nuclear to cytoplasmic (N/C) ratios consistent with the channel of the nuclei."""

from dataclasses import replace

from ..measurement.measurements import get_channel_titles
from ..methods.workflow_templates import build_nc_ratio
from ..pipeline.step import get_step_name
from .active_image import ActiveImage
from .state import WorkspaceState


def update_nc_ratios(
    old_state: WorkspaceState, new_state: WorkspaceState, source: ActiveImage | None
) -> WorkspaceState:
    """Return `new_state` with its N/C ratios adapted to a change of the nuclear channel.

    The new nuclear channel loses its ratio, and the previous one gains a ratio. All other ratios
    are unchanged.
    """
    if source is None:
        return new_state
    titles = get_channel_titles(source.scan)
    step_names = _find_compartment_steps(new_state, titles)
    if step_names is None:
        return new_state
    previous_index = _find_nuclear_channel(old_state, step_names[0], source)
    current_index = _find_nuclear_channel(new_state, step_names[0], source)
    if previous_index == current_index:
        return new_state
    ratios = dict(new_state.ratios)
    if current_index is not None:
        name, _ = build_nc_ratio(titles[current_index], *step_names)
        ratios.pop(name, None)
    if previous_index is not None:
        name, columns = build_nc_ratio(titles[previous_index], *step_names)
        ratios.setdefault(name, columns)
    return replace(new_state, ratios=ratios)


def _find_compartment_steps(state: WorkspaceState, titles: list[str]) -> tuple[str, str] | None:
    """Return the current names of the nuclei and cytoplasm steps, or None without an N/C ratio."""
    for name, (numerator, denominator) in state.ratios.items():
        step_names = (get_step_name(numerator), get_step_name(denominator))
        candidates = [build_nc_ratio(title, *step_names) for title in titles]
        if (name, (numerator, denominator)) in candidates:
            return step_names
    return None


def _find_nuclear_channel(
    state: WorkspaceState, nuclei_step: str, source: ActiveImage
) -> int | None:
    """Return the index in the scan of the channel on which the nuclei are segmented.

    The result is None unless the step that segments them names a single channel of the scan.
    """
    step = state[nuclei_step]
    # The workflow intersects the cells, as `labels`, with the segmented nuclei, as `other`.
    reference = step.inputs.get("other") or step.inputs.get("labels")
    while reference:
        step = state[get_step_name(reference)]
        reference = step.inputs.get("labels")
    for identifiers in (
        source.scan.channel_names,
        source.channels or range(source.scan.channel_count),
    ):
        if step.channel in identifiers:
            return list(identifiers).index(step.channel)
    return None
