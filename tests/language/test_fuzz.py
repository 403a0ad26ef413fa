import runpy
from pathlib import Path


def test_a_sample_of_the_fuzzer_finds_no_fault():
    tally, faults = runpy.run_path(str(Path(__file__).parents[2] / "fuzz/texts.py"))["run"](1500)
    assert faults == []
    assert len(tally) == 6, "each target must both take and refuse some inputs"
