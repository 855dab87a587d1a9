"""Every page's examples run, and give what the page says."""

import inspect
import pydoc
import re
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cumulants.diagrams import most_units
from tests.doc_examples import PAGES, ROOT, RUN_ELSEWHERE, Block, all_blocks, examples
from tests.doc_examples import blocks as blocks
from tests.doc_examples import run_examples as run_examples

CHECKS = {}
MARKS = {"README.md": pytest.mark.slow} | {
    f"docs/{name}.md": pytest.mark.release for name in ("embedding", "real-data", "sweeps")
}


def after(page):
    """Call the function with the names that the page's examples leave, in their folder."""
    return lambda check: CHECKS.setdefault(page, check)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=MARKS.get(page, ())) for page in PAGES if examples(page)],
)
def test_the_examples(page, run_examples):
    names = run_examples(examples(page))
    if page in CHECKS:
        CHECKS[page](names)


@after("README.md")
def the_directions_are_found_in_order_as_the_ode_says(_):
    result = hf.load("results/stairs/result.npz")
    sgd = result.select(variant="SGD")
    ode = result.select(variant="theory")
    m, u, v = (sgd.recovery_time(0.5, direction)[0] for direction in "muv")
    assert m < u < v < np.inf
    # SGD's noise is of order 1/√dim = 0.05.
    np.testing.assert_allclose(abs(sgd.overlap), abs(ode.overlap), atol=0.15)


@after("docs/tutorial.md")
def the_tutorial_finds_its_exponent_and_beats_its_control(names):
    law = names["law"]
    assert law.exponent == pytest.approx(1.22, abs=0.4)
    assert f"exponent {law.exponent:.2f}" in Path("printed.txt").read_text("utf-8")
    assert names["times"].dims == ("let.d", "replica")
    narrow = hf.load("narrow/result.npz")
    data, control = (
        narrow.select(variant=name).loss["real"][:, -1] for name in ("data", "control")
    )
    assert (data < control).all()


@after("docs/networks.md")
def the_loss_falls_and_a_second_phase_learns_the_moved_task(names):
    loss = names["result"].loss["real"]
    assert (loss[:, -1] < loss[:, 0]).all()
    errors = names["both"].error
    assert names["first"].error["test"][0, -1] < 0.05 < errors["test"][0, -1]
    assert errors["moved"][0, -1] < 0.05


@after("docs/directions.md")
def the_exponent_and_the_curve_are_those_of_theory(names):
    # Theory gives 3. With rng=[seed, dim] for the seeds 0 to 19, the example's estimate has mean
    # 2.88 and standard deviation 0.20, and lies between 2.48 and 3.21.
    assert names["law"].exponent == pytest.approx(3, abs=0.6)
    np.testing.assert_allclose(names["simulated"].overlap[0], names["predicted"], atol=0.15)


@after("docs/data.md")
def the_cumulants_are_right(names):
    assert (np.abs(names["estimates"].T - [0, 1, 1, 2]) < 5 * names["errors"].T).all()
    assert names["skewed"].remaining[4] == pytest.approx([0.425] * 8, abs=1e-3)
    assert hf.load("task.npz").noise == 0.1


@after("docs/denoisers.md")
def the_baselines_are_as_quoted(names):
    found = [[best.loss, best.along["v"]] for best in (names["linear"], names["bayes"])]
    np.testing.assert_allclose(found, [[5.811, 0.277], [5.703, 0.181]], atol=0.003)


@after("docs/theory.md")
def sgd_follows_its_scaling_law_and_stays_above_the_bayes_limit(names):
    simulated, predicted = names["fits"]
    assert predicted.exponent == pytest.approx(0.75, abs=0.02)
    assert simulated.exponent == pytest.approx(predicted.exponent, abs=3 * simulated.se)
    assert names["best"].loss < names["result"].loss["test"][0, -1] < 1
    assert names["use"][0, -1].sum() == pytest.approx(names["margin"][0, -1], rel=0.3)


@after("docs/real-data.md")
def the_fit_is_exact(names):
    assert names["result"].error["real"][0, -1] < 0.1
    assert max(vars(names["quality"]).values()) < 1e-9
    assert not names["series"].coef[:, 5].any()


@after("docs/engines.md")
def the_three_engines_give_one_curve(names):
    full, overlap, ode = (run.measured["Q"][0, -1] for run in names["results"].values())
    np.testing.assert_allclose([full, overlap], [ode, ode], atol=0.1)


@after("docs/sweeps.md")
def the_sweep_finishes_and_the_run_resumes(names):
    assert np.isfinite(names["final"]).all()
    huber = hf.load_sweep("huber")["final.error.clean"]
    assert huber.isel({"let.delta": 0}).mean() < huber.isel({"let.delta": -1}).mean()
    assert {10_000, 30_000} < set(names["longer"].steps)


@after("docs/embedding.md")
def the_compiled_loop_learns(names):
    assert np.mean(np.sign(names["net"].predict(names["x"])) == names["y"]) > 0.8


def test_every_check_has_examples():
    assert [page for page in CHECKS if not examples(page)] == []


@pytest.mark.parametrize(("page", "language", "text"), RUN_ELSEWHERE)
def test_a_block_that_is_run_elsewhere_is_there(page, language, text):
    """Without any text, a row stands for all blocks. With some, it must not hide a second one."""
    count = sum(block.matches(page, language, text) for block in all_blocks(page))
    assert count == 1 if text else count >= 1
    assert page in (ROOT / "tests" / RUN_ELSEWHERE[page, language, text]).read_text("utf-8")


@pytest.mark.parametrize(
    ("language", "text", "error", "cause"),
    [
        ("python", "import hermfast as hf\nhf.Gausian(dim=2)", AttributeError, "Gausian"),
        ("sh", "hermfast list no-such-preset", AssertionError, "no-such-preset"),
        ("sh", "sbatch job.sh", AssertionError, "NOT_RUN"),
        ("toml", "stepz = 5", AssertionError, "failed"),
        ("bash", "hermfast list", AssertionError, "language"),
    ],
)
def test_a_broken_example_fails(language, text, error, cause, run_examples):
    with pytest.raises(error, match=cause):
        run_examples([Block("new.md", 1, language, text)])


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_and_the_site_list_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    contents = (ROOT / "docs/index.md").read_text("utf-8").split()
    pages = set(PAGES) - {"README.md", "docs/index.md"}
    assert [page for page in pages if f"({page})" not in readme] == []
    assert [page for page in pages if Path(page).stem not in contents] == []


def test_the_reference_has_every_public_module():
    page = (ROOT / "docs/reference.rst").read_text("utf-8")
    modules = [f"hermfast.{name}" for name in hf.__all__ if inspect.ismodule(getattr(hf, name))]
    listed = re.findall(r"automodule:: (.*)", page)
    assert sorted(listed) == sorted(["hermfast", *modules, "hermfast.pytorch"])


def test_help_shows_types_by_their_names():
    modules = [hf, *filter(inspect.ismodule, (getattr(hf, name) for name in hf.__all__))]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    pages = {pydoc.render_doc(each): each for each in public if callable(each)}
    assert len(pages) > 100
    assert [each for page, each in pages.items() if "numpy._typing" in page] == []


def test_the_documented_size_limits():
    for order in (3, 4):
        limits = " | ".join(str(most_units(order, degree)) for degree in (2, 3, 5, 7, 9))
        assert f"| order {order} | {limits} |" in (ROOT / "docs/data.md").read_text("utf-8")


def test_documented_known_answers():
    page, words, normals = (
        (ROOT / "docs/formats.md").read_text("utf-8"),
        np.empty(4, "u4"),
        np.empty(4),
    )
    hf.Key(0).fill_words(words)
    hf.Key(0).fill_normal(normals)
    assert " ".join(f"{word:08x}" for word in words) in page
    assert ", ".join(f"{z:.8f}" for z in normals).replace("-", "−") in page
    assert hex(hf.Key.from_rng(0).value) in page
