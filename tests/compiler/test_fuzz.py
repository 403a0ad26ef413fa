import runpy
from pathlib import Path


def test_a_sample_of_random_fits_and_questions_finds_no_fault():
    assert list(runpy.run_path(str(Path(__file__).parents[2] / "fuzz/fits.py"))["faults"](100)) == []
