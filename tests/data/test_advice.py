"""The option that a refusal names can be given as the message spells it."""

import re
from pathlib import Path

import pytest

ROWS = "".join(f"{i % 7}.5;{i % 5}.25;{i % 2}\n" for i in range(40))
WITH_TOTAL = "who;a;b;kind\n" + re.sub("(?m)^(?=.)", "x;", ROWS) + "Total;1;2;0\n"
RUN = """
kind = "custom"
task = {{ type = "Dataset", x = {{ file = "t.csv", {keys} }}, y = {y} }}
network = {{ width = 2 }}
learner = {{ type = "train", steps = 2, lr = 0.01, test_size = 2 }}
"""


@pytest.mark.parametrize(
    ("text", "options", "advice"),
    [
        ("0;1;2\n" + ROWS, "", "--header"),
        ("0;1;2\n" + ROWS, "", "--no-header"),
        ("a;b\n" + ROWS, "", "--skip-rows 1"),
        (WITH_TOTAL, "--columns a,b", "--skip-footer 1"),
        (ROWS + "?;1;1\n", "", "--drop-missing"),
        ("1,2\n3,4\n5\n" * 4, "", '--decimal ","'),
        ("1,05\n3,4\n" * 4, "", '--delimiter ","'),
        ("a;é;c\n" + ROWS, "", '--encoding "cp1252"'),
    ],
    ids=lambda value: value if value.startswith("--") else "",
)
def test_a_command_takes_the_flag_that_it_advises(command, text, options, advice):
    Path("t.csv").write_text(text, "cp1252")
    for verb in ("cumulants", "fit", "clones --labels 0"):
        assert advice in command(f"{verb} t.csv {options}", 2)
        assert advice.split()[0] in command(f"{verb} --help")
    command(f"cumulants t.csv {options} " + advice.replace('"', ""))


def test_an_experiment_file_takes_the_key_that_it_advises(command):
    Path("t.csv").write_text("0;1;2\n" + ROWS)
    Path("e.toml").write_text(RUN.format(keys="skip_rows = 0", y=[1, -1] * 20))
    assert "header=true" in command("run e.toml", 2)
    Path("e.toml").write_text(RUN.format(keys="header=true", y=[1, -1] * 20))
    command("run e.toml")
