"""Clones of a sequence of tokens, with interactions up to a chosen order."""

import warnings
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hermfast._core.checks import integer, number
from hermfast._core.limits import MAX_STEPS, check_memory
from hermfast._core.progress import progress_bar
from hermfast._core.tiles import tile_rows
from hermfast.key import Key, Rng, Role, with_role
from hermfast.pytorch.engine import using_threads
from hermfast.pytorch.masked import MaskedEngine, Masking, random_windows
from hermfast.pytorch.randomness import seeded
from hermfast.pytorch.token_models import FactoredAttention, check_sizes
from hermfast.result import DivergenceWarning
from hermfast_kernels.types import Array

_MOST_LAYERS = 32


def clone_tokens(
    tokens: Any,
    n: int,
    *,
    layers: int,
    window: int = 16,
    starts: Any = None,
    sweeps: int = 20,
    steps: int = 3000,
    batch_size: int = 64,
    lr: float = 0.01,
    masked: float = 0.15,
    width: int = 48,
    heads: int = 8,
    rng: Rng = None,
    device: str = "cpu",
    progress: bool | None = None,
    threads: int | None = None,
) -> Array:
    """``n`` windows, (n, window), in which at most 2^(layers − 1) + 1 tokens interact.

    A stack of factored attention learns to predict masked tokens, and its predictions then redraw
    real windows, place by place. They are not exact conditionals of one distribution, so the bound
    on the order holds for each draw, and only roughly for the windows. With ``layers=0`` the tokens
    are independent, with the sequence's frequencies.

    Args:
        tokens: a string, or a sequence of whole numbers or of words. The clones hold the same.
        starts: another sequence, such as held-out text, from whose windows the redrawing begins.
        sweeps: how often each place is redrawn.
        steps, batch_size, lr: of Adam, whose rate rises to ``lr`` and falls again.
        masked: the share of each window that training hides.
        width, heads: of the attention.
        device: PyTorch's name for where to work. The clones are a NumPy array.

    >>> clones = clone_tokens("abc" * 50, 2, layers=1, window=4, steps=200, rng=0)
    >>> ["".join(row) in "abcabc" for row in clones]
    [True, True]
    """
    window = integer("window", window, 2)
    n = integer("n", n, 1)
    layers = integer("layers", layers, 0, _MOST_LAYERS)
    sweeps = integer("sweeps", sweeps, 1)
    steps = integer("steps", steps, 1, MAX_STEPS)
    batch_size = integer("batch_size", batch_size, 1)
    width = integer("width", width, 1)
    heads = integer("heads", heads, 1)
    lr = number("lr", lr, 0)
    check_memory(f"n = {n:,} windows of {window:,}", 16 * n * window)
    check_sizes("a clone's", batch_size, window, layers, width, heads)
    symbols, seen, initial = _numbered(tokens, tokens if starts is None else starts, window)
    masking = Masking(len(symbols), window, number("masked", masked, 0, 1))
    key = Key.from_rng(rng)
    sampling_key = with_role(key, Role.TEST)
    if layers == 0:
        return symbols[random_windows(seen, 1, sampling_key, slice(0, n * window)).reshape(n, -1)]
    with seeded(key), using_threads(threads):
        model = FactoredAttention(len(symbols), window, layers, width, heads).to(device)
        adam = torch.optim.Adam(model.parameters(), lr, fused=True)
        cycle = torch.optim.lr_scheduler.OneCycleLR(adam, lr, total_steps=steps)
        engine = MaskedEngine(
            model, adam, seen, masking, key=key, batch_size=batch_size, tests={}, scheduler=cycle
        )
        with warnings.catch_warnings(action="ignore", category=DivergenceWarning):
            engine.run(steps, np.zeros(0, int), checkpoint=None, progress=progress)
        if not engine.running():
            raise ValueError(
                f"the clone's network diverged at step {engine.diverged_at[0]}; "
                "try a smaller lr, or fewer layers"
            )
        first = random_windows(initial, window, sampling_key, slice(0, n))
        windows = torch.as_tensor(first, device=device)
        tiles = windows.split(tile_rows(max(window * width, len(symbols))))
        for tile in progress_bar(progress, tiles):
            _redraw(model, tile, masking.vocabulary, sweeps)
    return symbols[windows.cpu().numpy()]


@torch.no_grad()
def _redraw(model: FactoredAttention, windows: Tensor, mask: int, sweeps: int) -> None:
    """Gibbs sampling, in place."""
    for _, place in product(range(sweeps), range(windows.shape[1])):
        windows[:, place] = mask
        logits = model(windows, torch.full_like(windows[:, :1], place))[:, 0]
        if not logits.isfinite().all():
            raise ValueError("the clone's network overflows; try a smaller lr, or fewer layers")
        windows[:, place] = torch.multinomial(logits.softmax(dim=1), 1)[:, 0]


def _numbered(tokens: Any, starts: Any, window: int) -> tuple[Array, Array, Array]:
    """The distinct tokens, and both sequences as places among them."""
    first = _sequence("tokens", tokens, window)
    second = _sequence("starts", starts, window)
    if (first.dtype.kind == "U") != (second.dtype.kind == "U"):
        raise TypeError("tokens and starts must both be text, or both be whole numbers")
    symbols = np.union1d(np.unique(first), np.unique(second))
    return symbols, np.searchsorted(symbols, first), np.searchsorted(symbols, second)


def _sequence(name: str, value: Any, window: int) -> Array:
    sequence = np.asarray(list(value) if isinstance(value, str | bytes) else value)
    if sequence.ndim != 1 or len(sequence) < window:
        raise ValueError(
            f"{name} must be one sequence of at least window = {window} tokens, "
            f"got shape {sequence.shape}"
        )
    if sequence.dtype.kind not in "iuU":
        raise TypeError(f"{name} must hold whole numbers or text, got dtype {sequence.dtype}")
    return sequence
