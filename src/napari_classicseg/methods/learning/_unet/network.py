"""A small U-Net, and tiled inference on arrays of any size."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ....core.method_call import ModelWeights
from ....core.progress import track_progress
from ....core.tiling import add_halo, index_last_axes


class NetworkLayout(NamedTuple):
    """The sizes of the network and of its inputs. Lengths are in blocks."""

    channel_counts: tuple[int, ...]  #: For each resolution level, from fine to coarse.
    receptive_radius: int  #: No output depends on an input that is further away.
    tile_size: int  #: The side of the tiles in which a large array is predicted.
    crop_size: int  #: The side of a training crop.
    batch_size: int  #: The number of crops in one training step.

    @property
    def stride(self) -> int:
        """The downsampling factor of the coarsest level. The lengths above are multiples of it."""
        return 2 ** (len(self.channel_counts) - 1)


#: By the number of dimensions. Each is about as large as two cores can train in 15 seconds.
LAYOUTS = {
    2: NetworkLayout(
        (16, 32, 48, 64), receptive_radius=40, tile_size=384, crop_size=64, batch_size=6
    ),
    3: NetworkLayout((8, 24, 48), receptive_radius=16, tile_size=128, crop_size=24, batch_size=3),
}
#: The axes that each pass of test-time augmentation reverses.
FLIP_AXES = ((), (-1, -2), (-1,), (-2,))
#: The prefix of each submodule's keys in .safetensors files. The values are a stored format.
STORED_MODULE_KEYS = {
    "stem": "stem",
    "encoder": "down",
    "projections": "narrow",
    "decoder": "up",
    "head": "head",
}


class UNet(nn.Module):
    """A U-Net with strided convolutions, and additive skip connections that halve its cost."""

    def __init__(self, ndim: int, channel_count: int, output_count: int) -> None:
        super().__init__()
        self.ndim = ndim
        self.layout = LAYOUTS[ndim]
        self.memory_format = torch.channels_last if ndim == 2 else torch.channels_last_3d
        convolution = nn.Conv2d if ndim == 2 else nn.Conv3d
        normalization = nn.BatchNorm2d if ndim == 2 else nn.BatchNorm3d

        def create_layer(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(
                convolution(in_channels, out_channels, 3, stride, padding=1, bias=False),
                normalization(out_channels),
                nn.ReLU(inplace=True),
            )

        levels = list(itertools.pairwise(self.layout.channel_counts))
        self.stem = create_layer(channel_count, self.layout.channel_counts[0])
        self.encoder = nn.ModuleList(
            nn.Sequential(create_layer(fine, coarse, stride=2), create_layer(coarse, coarse))
            for fine, coarse in levels
        )
        # These reduce a level's channels to those of the skip connection that is added to it.
        self.projections = nn.ModuleList(
            convolution(coarse, fine, 1) for fine, coarse in reversed(levels)
        )
        self.decoder = nn.ModuleList(create_layer(fine, fine) for fine, _ in reversed(levels))
        self.head = convolution(self.layout.channel_counts[0], output_count, 1)
        self.to(memory_format=self.memory_format)

    def forward(self, batch: Tensor) -> Tensor:
        """Return the logits of `batch`. Both have the axes (crop, channel, z, y, x)."""
        features = batch[:, :, 0] if self.ndim == 2 else batch
        features = self.stem(features.contiguous(memory_format=self.memory_format))
        skips = []
        for encode in self.encoder:
            skips.append(features)
            features = encode(features)
        for project, decode in zip(self.projections, self.decoder, strict=True):
            features = functional.interpolate(project(features), scale_factor=2) + skips.pop()
            features = decode(features)
        logits = self.head(features)
        return logits[:, :, None] if self.ndim == 2 else logits

    def randomize_weights(self, rng: np.random.Generator) -> None:
        """Apply PyTorch's default initialization from `rng`, since all threads share its own."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Conv3d):
                bound = layer.weight[0].numel() ** -0.5
                for parameter in layer.parameters():
                    values = rng.uniform(-bound, bound, parameter.shape)
                    parameter.data.copy_(torch.from_numpy(values))

    def set_batch_norm_momentum(self, momentum: float) -> None:
        """Set the weight of each new batch in the running statistics of all normalizations."""
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
                layer.momentum = momentum

    def export_weights(self) -> ModelWeights:
        """Return the weights as float16, which halves the file and does not affect the labels."""
        return ModelWeights(
            {
                key: tensor.half().contiguous().numpy()
                for key, tensor in self._get_stored_tensors().items()
            }
        )

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Load exported `weights`. Outputs for classes that were added since then are unchanged."""
        for key, tensor in self._get_stored_tensors().items():
            stored = np.array(weights[key], np.float32)
            target = tensor[: len(stored)] if key.startswith("head") else tensor
            target.copy_(torch.from_numpy(stored.reshape(target.shape)))

    def _get_stored_tensors(self) -> dict[str, Tensor]:
        """Return the state by its stored keys, without the batch counters, which nothing reads."""
        tensors = {}
        for name, tensor in self.state_dict().items():
            if tensor.ndim:
                module_name, suffix = name.split(".", 1)
                tensors[f"{STORED_MODULE_KEYS[module_name]}.{suffix}"] = tensor
        return tensors

    @torch.no_grad()
    def predict_logits(self, planes: np.ndarray, flip_count: int = 1) -> np.ndarray:
        """Return the (output, z, y, x) logits of (channel, z, y, x) `planes`.

        The tiles overlap by the receptive radius, so they leave no seams. The result is the mean
        over `flip_count` mirror images, which makes fewer errors than a single pass.
        """
        self.eval()
        shape = planes.shape[1:]
        tile_size = self.layout.tile_size
        logits = np.empty((self.head.out_channels, *shape), np.float32)
        corners = list(itertools.product(*(range(0, length, tile_size) for length in shape)))
        for corner in track_progress(corners, fraction=0.6):
            window = tuple(slice(start, start + tile_size) for start in corner)
            outer, inner = add_halo(window, [self.layout.receptive_radius] * 3, shape)
            tile_logits = self._predict_tile(planes[index_last_axes(outer)], flip_count)
            logits[index_last_axes(window)] = tile_logits[index_last_axes(inner)].numpy()
        return logits

    def _predict_tile(self, planes: np.ndarray, flip_count: int) -> Tensor:
        """Return the logits of one tile, padded at its end to a multiple of the stride."""
        tile = torch.from_numpy(planes).float()
        padding = []
        for length in tile.shape[::-1][: self.ndim]:  # PyTorch lists the last axis first.
            padding += [0, -length % self.layout.stride]
        batch = functional.pad(tile, padding)[None]
        passes = [self(batch.flip(axes)).flip(axes)[0] for axes in FLIP_AXES[:flip_count]]
        return torch.stack(passes).mean(0)


def resize_planes(planes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Interpolate (channel, z, y, x) `planes` linearly to `shape`, with antialiasing."""

    def resize_last_two_axes(values: Tensor, *lengths: int) -> Tensor:
        if values.shape[2:] == lengths:
            return values
        return functional.interpolate(values, lengths, mode="bilinear", antialias=True)

    depth, height, width = shape
    slices = resize_last_two_axes(torch.from_numpy(planes), height, width)
    # PyTorch antialiases only in 2-D, so z is resized as the rows of an image of flattened slices.
    rows = resize_last_two_axes(slices.reshape(1, *planes.shape[:2], -1), depth, height * width)
    return rows.reshape(len(planes), *shape).numpy()
