"""Our time, each peer's, and the ratio. Arguments choose rows by a part of their name."""

import importlib
import pkgutil
import sys

import cases
from inputs import measure_seconds


def run_case(case):
    """Time one case and its peers, and return the cells of its table row."""
    call, peers, describe_quality = case.prepare()
    our_seconds, result = measure_seconds(call)
    peer_runs = {peer: measure_seconds(other, warm_up=False) for peer, other in peers.items()}
    peer_times = ", ".join(
        f"{peer} {format_milliseconds(time)}" for peer, (time, _) in peer_runs.items()
    )
    best, other = min(peer_runs.values(), key=lambda entry: entry[0], default=(None, None))
    ratio = f"{best / our_seconds:.1f}" if peer_runs else ""
    quality_text = describe_quality(result, other)
    return (
        case.name,
        format_milliseconds(our_seconds),
        peer_times,
        ratio,
        str(case.target),
        quality_text,
        case.note,
    )


def format_milliseconds(time):
    return f"{1000 * time:,.{int(time < 0.02)}f} ms"


def main(requested):
    for module in pkgutil.iter_modules(cases.__path__):
        importlib.import_module(f"cases.{module.name}")
    print("| Work | Ours | Peers | Ratio | Target | Quality | Note |")
    print("|---|--:|---|--:|--:|---|---|")
    for case in cases.CASES:
        if not requested or any(part.lower() in case.name.lower() for part in requested):
            print(f"| {' | '.join(run_case(case))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
