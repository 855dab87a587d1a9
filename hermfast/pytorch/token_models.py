"""Networks that predict the masked tokens of a window.

Each maps tokens, (rows, window), and the places asked for, (rows, masked), to logits,
(rows, masked, vocabulary). The token numbered ``vocabulary`` is the mask.
"""

import torch
from torch import Tensor, nn

from hermfast._core.limits import check_memory

_SQUARE_GAIN = 0.1  # keeps a stack of squares stable at the start
_POSITION_SPREAD = 0.5  # of the first position vectors, beside tokens' of spread 1


class FactoredAttention(nn.Module):
    """Attention whose weights depend on positions alone, with squares between the layers.

    A layer is h += A V h, which is linear in the tokens' one-hot codes. All but the last continue
    with h += 0.1 (W h)². So the logits have degree 2^(layers − 1) in the other tokens.
    """

    def __init__(self, vocabulary: int, window: int, layers: int, width: int, heads: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary + 1, width)
        self.layers = nn.Sequential(_Factored(window, width, heads))
        for _ in range(layers - 1):
            self.layers.extend([_Square(width), _Factored(window, width, heads)])
        self.readout = nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor, places: Tensor) -> Tensor:
        return self.readout(_at(self.layers(self.embedding(tokens)), places))


class Transformer(nn.Module):
    """A small BERT: learned positions, and blocks that normalise first, without dropout."""

    def __init__(self, vocabulary: int, window: int, blocks: int, width: int, heads: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary + 1, width)
        self.positions = nn.Parameter(_POSITION_SPREAD * torch.randn(window, width))
        options = {"dropout": 0, "batch_first": True, "norm_first": True}
        layers = [
            nn.TransformerEncoderLayer(width, heads, 2 * width, **options) for _ in range(blocks)
        ]
        self.blocks = nn.Sequential(*layers)
        self.readout = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, tokens: Tensor, places: Tensor) -> Tensor:
        return self.readout(_at(self.blocks(self.embedding(tokens) + self.positions), places))


class _Factored(nn.Module):
    def __init__(self, window: int, width: int, heads: int) -> None:
        super().__init__()
        self.scores = nn.Parameter(torch.randn(heads, window, window))
        self.values = nn.Linear(width, width, bias=False)

    def forward(self, h: Tensor) -> Tensor:
        values = self.values(h).unflatten(-1, (len(self.scores), -1))
        return h + torch.einsum("aij,rjac->riac", self.scores.softmax(-1), values).flatten(-2)


class _Square(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, h: Tensor) -> Tensor:
        return h + _SQUARE_GAIN * self.linear(h) ** 2


def _at(h: Tensor, places: Tensor) -> Tensor:
    return h.take_along_dim(places[..., None], dim=1)


def check_sizes(owner: str, rows: int, window: int, depth: int, width: int, heads: int) -> None:
    """For either network, with a low estimate of what training on batches of ``rows`` takes."""
    if width % heads:
        raise ValueError(f"{owner} width must be a multiple of its heads, got {width} and {heads}")
    values = 4 * (width**2 + heads * window**2 + rows * window * width)
    sizes = f"{owner} depth {depth:,} and width {width:,}, on {rows:,} windows of {window:,},"
    check_memory(sizes, 4 * depth * values)
