import numpy as np
import pytest

from hermfast.plotting import curves

NG, GE = "non-gaussian", "gaussian-equivalent"
# For each panel: the final NG and GE losses, and the range in which the curves part. They guard
# against change; `hermfast run hermite-synthetic --set replicas=2` prints what they pin.
PINNED = [
    (0.0054, 0.0054, None),
    (0.0072, 0.0135, (5_000, 25_000)),
    (0.0178, 0.086, (150_000, 500_000)),
    (0.0186, 0.095, (3_000, 12_000)),
]


@pytest.mark.slow
@pytest.mark.release
def test_the_preset_reproduces_figure_one(preset):
    _, result = preset("hermite-synthetic", "replicas=2")
    for name, (ng, ge, parting) in zip(result.values("panel"), PINNED, strict=True):
        panel = result.select(panel=name)
        real, gaussian = panel.loss[NG].mean(axis=0), panel.loss[GE].mean(axis=0)
        assert (real[-1], gaussian[-1]) == pytest.approx((ng, ge), rel=0.15)
        early = panel.samples <= 2000
        np.testing.assert_allclose(gaussian[early], real[early], rtol=0.02)
        (step,) = panel.parting_step(NG, GE, pooled=True)
        assert np.isnan(step) if parting is None else parting[0] < step < parting[1]


def test_the_control_trains_the_same_networks_on_the_equivalent(preset):
    small = ("steps=3000", "replicas=3", "data.dim=8", "network.width=16", "measure.test_size=200")
    plain, result = (preset("hermite-synthetic", *small, f"control={c}")[1] for c in (False, True))
    control = result.select(trained_on=GE)
    np.testing.assert_array_equal(result.select(trained_on=NG).loss[NG], plain.loss[NG])
    np.testing.assert_array_equal(control.loss[NG][:, 0], plain.loss[NG][:, 0])
    assert (control.loss[NG][:, -1] == plain.loss[NG][:, -1]).tolist() == [True] * 3 + [False] * 9

    figure = curves.plot(result)
    assert [len(axes.collections) for axes in figure.axes] == [4] * 4
    drawn = figure.axes[3].get_lines()[3].get_ydata()
    np.testing.assert_allclose(drawn, control.loss[GE][9:, 1:].mean(axis=0))
