import numpy as np
import pytest

import hermfast as hf

torch = pytest.importorskip("torch")
from hermfast.pytorch import clone_tokens  # noqa: E402
from hermfast.pytorch.masked import MaskedEngine, Masking  # noqa: E402
from hermfast.pytorch.token_models import FactoredAttention  # noqa: E402


@pytest.mark.parametrize(("layers", "degree"), [(1, 1), (2, 2), (3, 4)])
def test_the_degree_of_the_logits(layers, degree):
    """The mixed difference over k tokens vanishes exactly if the degree is below k."""
    torch.manual_seed(0)
    model = FactoredAttention(2, 6, layers, 8, 2).double()

    def difference(k):
        tokens = torch.zeros(2**k, 6, dtype=int)
        tokens[:, :k] = torch.arange(2**k)[:, None] >> torch.arange(k) & 1
        logits = model(tokens, torch.full((2**k, 1), 5))[:, 0, 0]
        return abs((logits * (-1) ** tokens.sum(1)).sum().item())

    assert difference(degree) > 1e-9
    assert difference(degree + 1) < 1e-13


def test_one_layer_keeps_a_markov_chain_and_none_its_frequencies():
    generator = np.random.default_rng(0)
    chain = np.cumsum(generator.random(20_000) < 0.2) % 2 * 7 - 2  # of −2 and 5
    noise = generator.choice([-2, 5], 1000)
    options = {"window": 6, "starts": noise, "steps": 400, "width": 16, "heads": 4, "rng": 0}
    for layers, changes in (0, 0.5), (1, 0.2):
        clones = clone_tokens(chain, 2000, layers=layers, **options)
        assert np.unique(clones).tolist() == [-2, 5]
        assert np.mean(np.diff(clones) != 0) == pytest.approx(changes, abs=0.03)


def test_a_seed_fixes_the_clones_and_leaves_torch_alone():
    before = torch.get_rng_state()
    first, again, other = (
        clone_tokens(["to", "be", "or", "not"] * 9, 9, layers=2, steps=3, sweeps=1, rng=seed)
        for seed in (0, 0, 1)
    )
    assert (first == again).all()
    assert (first != other).any()
    assert torch.equal(before, torch.get_rng_state())


def test_a_hidden_token_cannot_be_seen():
    noise = np.random.default_rng(0).integers(4, size=(3, 8000))
    torch.manual_seed(0)
    model = FactoredAttention(4, 8, 1, 8, 2)
    adam = torch.optim.Adam(model.parameters(), 0.02)
    options = {"key": hf.Key(0), "batch_size": 64, "tests": {"noise": noise[1].reshape(-1, 8)}}
    engine = MaskedEngine(model, adam, noise[0], Masking(4, 8, 0.25), **options)
    result = engine.run(100, np.array([100]), checkpoint=None, progress=False)
    assert result.loss["noise"][0, 0] == pytest.approx(np.log(4), abs=0.02)
    assert result.error["noise"][0, 0] == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize(
    ("tokens", "changes", "message"),
    [
        ("short", {}, "at least window = 16"),
        (np.ones(99), {}, "whole numbers or text"),
        ("ab" * 20, {"starts": [1] * 20}, "both be text"),
        ("ab" * 20, {"heads": 5}, "multiple of its heads"),
        ("ab" * 20, {"lr": 1e20, "steps": 9}, "diverged"),
    ],
)
def test_refusals(tokens, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        clone_tokens(tokens, 4, layers=3, rng=0, **changes)
