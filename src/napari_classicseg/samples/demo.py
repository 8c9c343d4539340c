"""The demo for a machine without a screen."""

from pathlib import Path

import imagecodecs

from ..io.atomic_write import write_atomically
from ..measurement.table import write_csv
from ..pipeline.recipe.recipe import Recipe
from ..pipeline.tables.scan_table import build_scan_table
from ..pipeline.tables.summaries import format_summary_line
from ..pipeline.thumbnails import render_thumbnail
from .images import load_brain


def write_demo(output_directory: Path) -> str:
    """Segment the sample brain, write an overlay and the tissue volumes, and return a summary."""
    scan = load_brain()
    tissues = Recipe([("brain_tissues", {})]).run(scan)
    table = build_scan_table(tissues, scan)
    overlay_path = output_directory / "brain.png"
    table_path = output_directory / "volumes.csv"
    output_directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(overlay_path) as temporary_path:
        overlay = render_thumbnail(scan, tissues.labels, max_size=500)
        temporary_path.write_bytes(imagecodecs.png_encode(overlay))
    with write_atomically(table_path) as temporary_path:
        write_csv(table.to_pandas(), temporary_path)
    return f"{format_summary_line(table)}\nWrote {overlay_path} and {table_path}"
