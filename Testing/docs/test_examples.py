"""Run the code of the worked examples as it is written in docs/examples."""

import ast
import json
import re
import shlex
from pathlib import Path

import pytest

from vertebra_fracture import cli, read_results

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "docs" / "examples"
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_page(file_name):
    """Run each code block in order. A Python block is a script of its own, so it gets a new namespace."""
    for language, code in CODE_BLOCK.findall((EXAMPLES_DIRECTORY / file_name).read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, file_name, "exec"), {"__name__": "__main__"})
            continue
        assert language == "sh"
        for program, *arguments in map(shlex.split, code.splitlines()):
            assert program == "vertebra-fracture"
            assert cli.main(arguments) == 0


def run_cell(source, namespace):
    """Run a notebook cell, and return the value that Jupyter would display, or None."""
    module = ast.parse(source)
    last_expression = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(module, "cell", "exec"), namespace)
    return eval(ast.unparse(last_expression), namespace)


def test_ct_example_writes_signed_report():
    run_page("signed-report.md")

    study = read_results("results")
    assert [finding.level for finding in study if finding.fractured] == ["L1"]
    assert study["L1"].reader_grade == 3
    report = Path("results/report.html").read_text(encoding="utf-8")
    assert study.signature.reader in report
    assert "Synthetic spine, not a patient" in report


def test_cohort_example_counts_two_of_six_patients():
    run_page("prevalence.md")

    prevalence = json.loads(Path("cohort/statistics.json").read_text(encoding="utf-8"))["prevalence"]
    estimates = {reader: interval["estimate"] for reader, interval in prevalence.items()}
    assert estimates == pytest.approx({"model": 2 / 6, "reader": 2 / 6}, abs=1e-3)


def test_notebook_runs_and_has_no_stored_outputs():
    notebook = json.loads((EXAMPLES_DIRECTORY / "notebook.ipynb").read_text(encoding="utf-8"))
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)

    namespace = {}
    values = [run_cell("".join(cell["source"]), namespace) for cell in cells]

    assert [finding.level for finding in namespace["study"] if finding.fractured] == ["L1"]
    assert "L1" in namespace["study"]._repr_html_()
    (figure,) = (value for value in values if hasattr(value, "_repr_png_"))
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert values[-1] == namespace["study"]["L1"].grade
