"""Training steps on random crops of the patches, with geometric and intensity augmentation."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .annotations import find_slice_axis
from .network import UNet
from .patches import TrainingPatch
from .preprocessing import AUGMENTATION_NOISE_STD
from .tasks import LearningTask

# Augmentation. Each factor applies in both directions.
MAX_ZOOM_FACTOR = 1.4
MAX_STRETCH_FACTOR = 1.15  # Along each axis separately.
MAX_GAIN_FACTOR = 1.4
MAX_HIGHLIGHT_FACTOR = 1.3  # A further gain for the intensities above the median.
MAX_INTENSITY_OFFSET = 0.4
FOREGROUND_CROP_FRACTION = 0.6  # The crops that are centered on an example, not on any known block.
AXIS_SWAP_FRACTION = 0.4  # The crops whose axes are permuted, if the examples are on single slices.

# Optimization.
MUON_LEARNING_RATE = 0.03
MUON_WEIGHT_DECAY = 0.03
ADAM_LEARNING_RATE = 0.01
FIRST_MOMENT_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.98
WARMUP_STEP_COUNT = 10
COOLDOWN_FRACTION = 0.7  # The learning rate falls to 0 during this last fraction of the steps.


class CropSampler:
    """Draws randomly transformed crops from one patch."""

    def __init__(self, patch: TrainingPatch, task: LearningTask, rng: np.random.Generator) -> None:
        self._rng = rng
        self.channel_count = len(patch.planes)
        self.shape = np.array(patch.labels.shape)
        self._spacing = np.array(patch.relative_spacing)

        # The targets are premultiplied by their weights, so that interpolation does not mix
        # unknown blocks into them.
        targets = task.compute_targets(patch)
        targets[:-1] *= targets[-1]
        self._planes = torch.from_numpy(np.concatenate([patch.planes, targets], dtype=np.float32))

        # Crops are rotated in the plane of the two finest axes. Ties go to y and x.
        finest_first = sorted(
            (2, 1, 0), key=lambda axis: (self.shape[axis] == 1, patch.relative_spacing[axis])
        )
        self._rotation_axes = finest_first[:2]
        is_volume = self.shape.min() > 1
        self._has_slice_labels = is_volume and find_slice_axis(patch.labels) is not None

        labels = patch.labels.reshape(-1)
        self.known_indices = np.flatnonzero(labels >= 0)
        self._foreground_indices = self._sample_foreground(labels)

    def _sample_foreground(self, labels: np.ndarray) -> np.ndarray:
        """Return a pool of flat indices of example blocks, or all known blocks if there are none.

        Small objects and rare classes are drawn more often than in proportion to their area.
        """
        indices = np.flatnonzero(labels > 0)
        if not len(indices):
            return self.known_indices
        weights = np.bincount(labels[indices])[labels[indices]] ** -0.5
        return self._rng.choice(indices, 1 << 14, p=weights / weights.sum())

    def sample_crop(self, offsets: Tensor) -> Tensor:
        """Interpolate a crop at the (z, y, x, 3) `offsets` from a random center.

        Its first axis holds the input channels, the premultiplied targets and the weights.
        """
        crop_shape = np.array(offsets.shape[:3])
        center = torch.tensor(self._sample_center(crop_shape)).float()
        coordinates = offsets @ torch.tensor(self._sample_transform()).float() + center
        # PyTorch expects coordinates from -1 to 1, in the order x, y, z.
        grid = (coordinates * torch.tensor(2 / self.shape).float() - 1).flip(-1)
        if crop_shape[0] == 1:
            planes_2d = self._planes[None, :, 0]
            crop = functional.grid_sample(planes_2d, grid[..., :2], align_corners=False)
            return crop.transpose(0, 1)
        return functional.grid_sample(self._planes[None], grid[None], align_corners=False)[0]

    def _sample_center(self, crop_shape: np.ndarray) -> np.ndarray:
        """Return the coordinates of a random known block, jittered by up to a quarter of a crop."""
        is_foreground = self._rng.random() < FOREGROUND_CROP_FRACTION
        index = self._rng.choice(self._foreground_indices if is_foreground else self.known_indices)
        center = np.add(np.unravel_index(index, tuple(self.shape)), 0.5)
        return center + self._rng.uniform(-1, 1, 3) * (crop_shape // 4)

    def _sample_transform(self) -> np.ndarray:
        """Return a random (3, 3) rotation, scaling and reflection that acts on row vectors."""
        rng = self._rng
        angle = rng.uniform(0, 2 * np.pi)
        rotation = np.eye(3)
        rotation[np.ix_(self._rotation_axes, self._rotation_axes)] = [
            [np.cos(angle), np.sin(angle)],
            [-np.sin(angle), np.cos(angle)],
        ]
        zoom = MAX_ZOOM_FACTOR ** rng.uniform(-1, 1)
        scales = zoom * MAX_STRETCH_FACTOR ** rng.uniform(-1, 1, (3, 1))
        if self._has_slice_labels and rng.random() < AXIS_SWAP_FRACTION:
            # Outlines on single slices never show where an object ends along the slice axis,
            # unless the axes are permuted.
            axis_order = np.roll(np.arange(3), rng.choice([-1, 1]))
            permutation = np.eye(3)[axis_order] * self._spacing[:, None] / self._spacing
            rotation = permutation @ rotation
        return rotation * scales * rng.choice([-1, 1], (3, 1))


class Trainer:
    """Runs one training step at a time. Call `set_patches` before the first."""

    def __init__(self, network: UNet, task: LearningTask, rng: np.random.Generator) -> None:
        self._network = network
        self._task = task
        self._rng = rng
        parameters = list(network.parameters())
        self._first_moments = {parameter: torch.zeros_like(parameter) for parameter in parameters}
        self._second_moments = {parameter: torch.zeros_like(parameter) for parameter in parameters}
        self._step_count = 0

    def set_patches(
        self, new_patches: Sequence[TrainingPatch], earlier_patches: Sequence[TrainingPatch]
    ) -> None:
        """Draw half of the crops from each group, by the square root of a patch's known area."""
        self._samplers: list[CropSampler] = []
        weights: list[float] = []
        for patches in (new_patches, earlier_patches):
            samplers = [CropSampler(patch, self._task, self._rng) for patch in patches]
            samplers = [sampler for sampler in samplers if len(sampler.known_indices)]
            sizes = np.sqrt([len(sampler.known_indices) for sampler in samplers])
            self._samplers += samplers
            weights += (sizes / sizes.sum()).tolist()
        self._sampler_probabilities = np.divide(weights, sum(weights))
        self._crop_offsets = self._create_crop_offsets()

    def run_step(self, rate_factor: float) -> float:
        """Train on one batch at `rate_factor` times the full learning rate, and return its loss."""
        planes, targets, weights = self._sample_batch()
        self._step_count += 1
        # Early on, the weights change so fast that only the last few batches describe them.
        self._network.set_batch_norm_momentum(max(min(4 / self._step_count, 0.5), 0.05))
        self._network.train().zero_grad()
        with torch.enable_grad():
            logits = self._network(self._augment_intensity(planes))
            losses = self._task.compute_loss(logits, targets)
            loss = (losses * weights).sum() / weights.sum().clamp(min=1)
            loss.backward()
        self._update_parameters(rate_factor)
        return loss.item()

    def _sample_batch(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the input planes, the targets and the loss weights of one batch of crops."""
        indices = self._rng.choice(
            len(self._samplers), self._network.layout.batch_size, p=self._sampler_probabilities
        )
        crops = [self._samplers[index].sample_crop(self._crop_offsets) for index in indices]
        batch = torch.stack(crops)
        channel_count = self._samplers[0].channel_count
        weights = batch[:, -1]
        targets = batch[:, channel_count:-1] / weights[:, None].clamp(min=1e-6)
        return batch[:, :channel_count], targets.clamp(0, 1), weights

    def _create_crop_offsets(self) -> Tensor:
        """Return each block's (z, y, x, 3) offset from a crop's center. Small patches shrink it."""
        layout = self._network.layout
        max_patch_length = max(sampler.shape.max() for sampler in self._samplers)
        stride_count = max(-(-max_patch_length // layout.stride), 2)
        crop_size = min(layout.crop_size, stride_count * layout.stride)
        offsets = torch.arange(crop_size) - (crop_size - 1) / 2
        z_offsets = offsets if self._network.ndim == 3 else torch.zeros(1)
        return torch.stack(torch.meshgrid(z_offsets, offsets, offsets, indexing="ij"), -1)

    def _augment_intensity(self, planes: Tensor) -> Tensor:
        """Apply a random gain, highlight gain, offset and noise to each channel of each crop."""
        strengths = self._rng.uniform(-1, 1, (4, *planes.shape[:2], 1, 1, 1))
        gain, highlight, offset, noise_strength = torch.from_numpy(strengths).float()
        noise = torch.from_numpy(self._rng.standard_normal(planes.shape, np.float32))
        highlight_factors = torch.where(planes > 0, MAX_HIGHLIGHT_FACTOR**highlight, 1)
        planes = planes * MAX_GAIN_FACTOR**gain * highlight_factors
        planes = planes + MAX_INTENSITY_OFFSET * offset
        return planes + AUGMENTATION_NOISE_STD * noise_strength * noise

    @torch.no_grad()
    def _update_parameters(self, rate_factor: float) -> None:
        """Apply Muon to the inner convolutions, and Adam to the other parameters.

        `torch.optim` has no Muon for convolutions, and its first step imports the compiler,
        which would delay the first preview by seconds.
        """
        for name, parameter in self._network.named_parameters():
            gradient = parameter.grad
            assert gradient is not None
            self._first_moments[parameter].lerp_(gradient, 1 - FIRST_MOMENT_DECAY)
            if parameter.ndim > 1 and not name.startswith(("stem", "head")):
                self._apply_muon(parameter, gradient, rate_factor * MUON_LEARNING_RATE)
            else:
                self._apply_adam(parameter, gradient, rate_factor * ADAM_LEARNING_RATE)

    def _apply_muon(self, parameter: nn.Parameter, gradient: Tensor, learning_rate: float) -> None:
        nesterov_update = gradient.lerp(self._first_moments[parameter], FIRST_MOMENT_DECAY)
        parameter.mul_(1 - learning_rate * MUON_WEIGHT_DECAY)
        parameter.sub_(_orthogonalize_update(nesterov_update), alpha=learning_rate)

    def _apply_adam(self, parameter: nn.Parameter, gradient: Tensor, learning_rate: float) -> None:
        second_moment = self._second_moments[parameter]
        second_moment.lerp_(gradient.square(), 1 - SECOND_MOMENT_DECAY)
        first_correction = 1 - FIRST_MOMENT_DECAY**self._step_count
        second_correction = 1 - SECOND_MOMENT_DECAY**self._step_count
        denominator = (second_moment / second_correction).sqrt_().add_(1e-8)
        step_size = learning_rate / first_correction
        parameter.addcdiv_(self._first_moments[parameter], denominator, value=-step_size)


def compute_rate_factor(step: int, step_count: int) -> float:
    """Return the fraction of the full learning rate: linear warmup, plateau and decay to 0."""
    warmup = (step + 1) / min(WARMUP_STEP_COUNT, step_count / 4)
    cooldown = (1 - step / step_count) / COOLDOWN_FRACTION
    return min(warmup, 1, cooldown)


def _orthogonalize_update(update: Tensor) -> Tensor:
    """Bring the singular values of `update` near 1, by Muon's Newton-Schulz iteration."""
    matrix = update.reshape(len(update), -1) / (update.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix.reshape(update.shape)
