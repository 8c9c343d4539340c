"""Rendering of the report: an overview of the batch, a section per image, and the methods."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...pipeline.recipe.recipe import Recipe
from . import charts
from .methods_text import RunProvenance, describe_steps, format_methods_paragraph
from .thumbnails import REPORT_FILES_DIRECTORY, Thumbnails, get_template_environment

IMAGES_PER_PAGE = 100
#: Limits on the statistics in the overview table, which keep the page of a large batch small.
MAX_TABLE_CELLS = 16_000
MAX_TABLE_COLUMNS = 12
MIN_TABLE_COLUMNS = 2
MAX_CHART_COUNT = 9
MAX_LISTED_IMAGES = 6  #: The number of flagged images that are listed at the top of the report.


@dataclass(eq=False)
class ImageReport:
    """The report's content for one image."""

    name: str
    status: str
    error: str = ""
    columns: dict[str, str] = field(default_factory=dict)  #: See `BatchInput.columns`.
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    summary: str = ""  #: Empty unless the image is measured.
    statistics: dict[str, float] = field(default_factory=dict)  #: By column title.
    output: str = ""  #: The main label file.
    thumbnails: Thumbnails = field(default_factory=Thumbnails)

    @property
    def has_failed(self) -> bool:
        return bool(self.error) and self.status != "skipped"

    @property
    def needs_review(self) -> bool:
        """Whether the image has warnings. Edited labels count as already reviewed."""
        return bool(self.warnings) and self.status != "edited"

    @property
    def short_status(self) -> str:
        """`status`, with "check" instead of "done" if the image needs review."""
        return "check" if self.status == "done" and self.needs_review else self.status

    @property
    def css_class(self) -> str:
        """The class that highlights a flagged image, or "" for any other."""
        if self.has_failed:
            return "failed"
        return "check" if self.needs_review else ""


def render_report(
    images: Sequence[ImageReport],
    object_sizes: Mapping[str, np.ndarray],
    recipe: Recipe,
    provenance: RunProvenance,
    table_names: Sequence[str],
    file_name: str,
) -> dict[str, str]:
    """Return the HTML of each page by its path relative to the results directory.

    `object_sizes` maps a histogram title to the sizes of all objects. `table_names` are the CSV
    files to link to, and `file_name` is the path of the first page.
    """
    ranked_images = sorted(images, key=_rank_image)
    images_per_page = [
        ranked_images[start : start + IMAGES_PER_PAGE]
        for start in range(0, max(len(ranked_images), 1), IMAGES_PER_PAGE)
    ]
    page_paths = [file_name]
    for number in range(2, len(images_per_page) + 1):
        page_paths.append(f"{REPORT_FILES_DIRECTORY}/page-{number}.html")
    ranks = {image: rank for rank, image in enumerate(ranked_images)}
    common_context = {
        "ranks": ranks,
        "page_paths": page_paths,
        "thumbnail_directory": REPORT_FILES_DIRECTORY,
    }

    environment = get_template_environment()
    steps, references = describe_steps(recipe, provenance)
    first_page = environment.get_template("report.html").render(
        common_context | _create_overview_context(images, object_sizes),
        page_images=images_per_page[0],
        page_path=file_name,
        root_prefix="",
        ranked_images=ranked_images,
        links={image: _format_link(rank, page_paths) for image, rank in ranks.items()},
        status_counts=Counter(image.status for image in images),
        flagged_images=[image for image in ranked_images if image.css_class],
        max_listed_images=MAX_LISTED_IMAGES,
        table_names=table_names,
        steps=steps,
        references=references,
        methods_paragraph=format_methods_paragraph(recipe, provenance),
    )
    pages = {file_name: first_page}
    for path, page_images in zip(page_paths[1:], images_per_page[1:], strict=True):
        pages[path] = environment.get_template("page.html").render(
            common_context, page_images=page_images, page_path=path, root_prefix="../"
        )
    return pages


def _rank_image(image: ImageReport) -> tuple[bool, bool, bool]:
    """Return a sort key: failed images first, then those to review, then the measured ones."""
    return not image.has_failed, not image.needs_review, not image.summary


def _format_link(rank: int, page_paths: Sequence[str]) -> str:
    """Return the URL from the first page to the section of the image with this `rank`."""
    page_index = rank // IMAGES_PER_PAGE
    page_path = page_paths[page_index] if page_index else ""
    return f"{page_path}#i{rank}"


def _create_overview_context(
    images: Sequence[ImageReport], object_sizes: Mapping[str, np.ndarray]
) -> dict[str, object]:
    """Return the template variables of the charts, the plate maps and the overview table."""
    images = [image for image in images if image.status != "skipped"]
    titles = _select_statistic_titles(images)
    values = {
        title: np.array([image.statistics.get(title, np.nan) for image in images])
        for title in titles
    }
    is_flagged = np.array([bool(image.css_class) for image in images], bool)
    svg_charts = [
        charts.draw_image_scatter(title, values[title], is_flagged)
        for title in titles[:MAX_CHART_COUNT]
    ]
    svg_charts += [
        charts.draw_size_histogram(title, sizes) for title, sizes in object_sizes.items()
    ]
    return {
        "charted_images": images,
        "charts": svg_charts,
        "statistic_titles": titles,
        "column_names": list(dict.fromkeys(name for image in images for name in image.columns)),
        "plates": _create_plate_maps(images, values[titles[0]]) if titles else {},
    }


def _select_statistic_titles(images: Sequence[ImageReport]) -> list[str]:
    """Return the most frequent statistics that fit in the table, in order of first appearance."""
    title_counts = Counter(title for image in images for title in image.statistics)
    column_count = MAX_TABLE_CELLS // max(len(images), 1)
    column_count = min(MAX_TABLE_COLUMNS, max(column_count, MIN_TABLE_COLUMNS))
    selected_titles = {title for title, _ in title_counts.most_common()[:column_count]}
    return [title for title in title_counts if title in selected_titles]


def _create_plate_maps(
    images: Sequence[ImageReport], values: np.ndarray
) -> dict[str, charts.PlateMap]:
    """Return a map of `values` for each value of the column `plate`, from the column `well`."""
    well_names_by_plate: dict[str, dict[int, str]] = {}
    # A well links to its first image, so flagged images go first.
    for index in sorted(range(len(images)), key=lambda index: not images[index].css_class):
        columns = {name.casefold(): value for name, value in images[index].columns.items()}
        if columns.get("well"):
            well_names_by_plate.setdefault(columns.get("plate", ""), {})[index] = columns["well"]
    plate_maps = {
        plate: charts.create_plate_map(well_names_by_plate[plate], values)
        for plate in sorted(well_names_by_plate)
    }
    return {plate: plate_map for plate, plate_map in plate_maps.items() if plate_map}
