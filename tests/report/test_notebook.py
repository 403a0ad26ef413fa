"""The example notebook and the cell magic, in one real kernel."""

import datasets
import nbformat
import pytest
from nbclient import NotebookClient

EXTRA = {
    "own plot": "import matplotlib.pyplot as plt; plt.plot([1, 2]);",
    "options": "%%jointlm kmenta.csv --method sur --iterate --divisor n -o kept\nconsump ~ income\nprice ~ trend",
    "kept": "print(kept.method, kept.options.iterate, kept.options.divisor); constants = {'k': 2}",
    "env": "%%jointlm kmenta.csv --env constants\nconsump ~ I(k * income)",
    "typo": "%%jointlm kmenta.csv\nconsump ~ incom",
    "no data": "%%jointlm trail\nbili ~ trt",
    "code in the spec": "%%jointlm trial\nbili ~ I(print('ran'))",
    "code in the line": "%%jointlm {print('ran')}\nbili ~ trt",
}


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """The example's cells after a run, and the outputs of the extra ones."""
    notebook = nbformat.read(datasets.EXAMPLES / "tour.ipynb", as_version=4)
    own = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = [*own, *map(nbformat.v4.new_code_cell, EXTRA.values())]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        patch.delenv("MPLBACKEND", raising=False)
        NotebookClient(notebook, allow_errors=True, timeout=120).execute(cwd=datasets.EXAMPLES)
    return notebook.cells[: len(own)], dict(
        zip(EXTRA, (cell.outputs for cell in notebook.cells[len(own) :]), strict=True)
    )


def test_the_example_runs_and_shows_each_thing_once(cells):
    for cell in cells[0][1:]:
        (output,) = cell.outputs
        assert ("image/png" if ".plot(" in cell.source else "text/html") in output.data
    assert not cells[0][0].outputs


def test_the_users_own_plots_still_show_after_ours(cells):
    (output,) = cells[1]["own plot"]
    assert "image/png" in output.data


def test_the_magic_takes_options_and_keeps_the_fit(cells):
    assert cells[1]["kept"][0].text == "sur True n\n"
    assert "I(k * income)" in cells[1]["env"][-1].data["text/plain"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("typo", "Did you mean 'income'?"),
        ("no data", "Did you mean 'trial'?"),
        ("code in the spec", "print"),
        ("code in the line", "{print"),
    ],
)
def test_a_mistake_is_a_message_and_nothing_is_run(cells, name, message):
    (output,) = cells[1][name]
    assert output.name == "stderr"
    assert message in output.text
