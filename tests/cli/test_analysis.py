import json

import pytest


def to_rounding(node):
    if isinstance(node, dict):
        return {key: to_rounding(value) for key, value in node.items() if key != "version"}
    if isinstance(node, list):
        return list(map(to_rounding, node))
    return pytest.approx(node, rel=1e-7) if isinstance(node, float) else node


def test_the_stored_result_is_current(command, folder):
    fresh = json.loads(command("fit", "analysis/bilirubin.jlm", "trial.csv", "--format", "json").out)
    del fresh["version"]
    assert fresh == to_rounding(json.loads((folder / "analysis/bilirubin.json").read_text(encoding="utf-8")))
