"""The objects of a label image, with the intermediate results that measurements share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.image import Image, get_nonsingleton_axes
from ..numerics.filters.stains import STAINS, compute_stain_density
from . import _moments
from ._hulls import measure_hulls
from ._medians import compute_medians


@dataclass(eq=False)
class LabeledObjects:
    """Lazily computed properties. Each array has one row for each label, in ascending order."""

    label_image: Image
    image: Image | None  #: The intensities.
    #: The displacement in the world of one pixel along z, y and x, as three columns.
    index_to_world: np.ndarray
    origin: np.ndarray  #: The world coordinates of the first pixel.
    axis_names: tuple[str, ...]  #: Of the world.

    @classmethod
    def from_labels(
        cls, labels: np.ndarray, image: Image, with_intensities: bool = True
    ) -> LabeledObjects:
        """Wrap (z, y, x) `labels` of a method's `image`, to measure in the unit of its spacing."""
        label_image = Image(
            labels[..., None], None, image.shape, image.relative_spacing, image.min_spacing
        )
        return cls(
            label_image=label_image,
            image=replace(image) if with_intensities else None,
            index_to_world=np.diag(image.relative_spacing)[-image.ndim :] * image.min_spacing,
            origin=np.zeros(image.ndim),
            axis_names=tuple("zyx"[-image.ndim :]),
        )

    def with_ras_affine(self, affine: np.ndarray) -> LabeledObjects:
        """Return the objects in RAS, to which `affine` maps indices along `label_image.shape`."""
        axes = get_nonsingleton_axes(self.label_image.shape)
        index_to_world = np.zeros((3, 3))
        index_to_world[:, 3 - len(axes) :] = affine[:3, axes]
        return replace(
            self, index_to_world=index_to_world, origin=affine[:3, -1], axis_names=tuple("xyz")
        )

    @property
    def ndim(self) -> int:
        return self.label_image.ndim

    @cached_property
    def sums(self) -> _moments.LabelSums:
        return _moments.compute_label_sums(self.label_image, self.image)

    @property
    def labels(self) -> np.ndarray:
        return self.sums.labels

    @cached_property
    def pixel_counts(self) -> np.ndarray:
        return self.sums.geometry[:, _moments.PIXEL_COUNT].astype(np.int64)

    @cached_property
    def basis(self) -> np.ndarray:
        """`index_to_world` as a 3 x 3 matrix, rotated so that a 2-D image lies in the yx plane."""
        rank = min(self.ndim, len(self.index_to_world))
        basis = np.eye(3)
        basis[-rank:, -rank:] = np.linalg.qr(self.index_to_world[:, -rank:], "r")
        return basis

    @cached_property
    def sizes(self) -> np.ndarray:
        """The areas or volumes, in world units."""
        return self.pixel_counts * abs(np.diag(self.basis).prod())

    @cached_property
    def pixel_centroids(self) -> np.ndarray:
        """The centroids in pixels along z, y and x."""
        first_moments = self.sums.geometry[:, _moments.FIRST_MOMENTS : _moments.SECOND_MOMENTS]
        return first_moments / self.pixel_counts[:, None]

    @cached_property
    def world_centroids(self) -> np.ndarray:
        return self.pixel_centroids @ self.index_to_world.T + self.origin

    @cached_property
    def axis_lengths(self) -> np.ndarray:
        """The ascending axis lengths of the ellipse or ellipsoid with the same second moments."""
        product_sums = self.sums.geometry[:, _moments.SECOND_MOMENTS : _moments.BOUNDARY_SIZE]
        second_moments = (product_sums / self.pixel_counts[:, None]).reshape(-1, 3, 3)
        centroids = self.pixel_centroids
        covariances = second_moments - centroids[:, None] * centroids[..., None]
        covariances += np.eye(3) / 12  # Each pixel adds the variance of a unit square.
        projection = self.basis[-self.ndim :]
        variances = np.linalg.eigvalsh(projection @ covariances @ projection.T)
        return 2 * np.sqrt((self.ndim + 2) * variances.clip(min=0))

    @cached_property
    def boundary_sizes(self) -> np.ndarray:
        """Crofton's estimates of the perimeters or surfaces."""
        scale = self.label_image.min_spacing ** (self.ndim - 1)
        return self.sums.geometry[:, _moments.BOUNDARY_SIZE] * scale

    @cached_property
    def hull_measurements(self) -> np.ndarray:
        """The columns `PIXEL_COUNT`, `MAX_FERET` and `MIN_FERET` of `_hulls`."""
        return measure_hulls(self.label_image, self.labels, self.pixel_counts, self.basis)

    @cached_property
    def medians(self) -> np.ndarray:
        """The median intensities by label and channel."""
        assert self.image
        return compute_medians(self.label_image, self.image, self.labels, self.pixel_counts)

    @cached_property
    def stain_objects(self) -> LabeledObjects:
        """The same objects, with the optical densities of `STAINS` as their channels."""
        assert self.image
        densities = [compute_stain_density(self.image, stain).data for stain in STAINS]
        return replace(self, image=self.image.with_data(np.concatenate(densities, 3)))

    def get_intensity_sum(self, column: int) -> np.ndarray:
        """Return a column of `sums.intensity` by label and channel; NaN without a finite value."""
        intensity = self.sums.intensity
        return np.where(intensity[..., _moments.FINITE_COUNT] > 0, intensity[..., column], np.nan)
