"""Times each vcov on 200 rows and on a million: robust.py [SHAPE ...]. Prints the table of docs/robust.md."""

import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
from workloads import SHAPES, formulas, make

import jointlm

CASES = [  # vcov, rows in a cluster
    *((vcov, 1) for vcov in ("model", "cr0", "cr1", "cr2", "cr3", "hac", "bootstrap")),
    *((vcov, size) for size in (10, 50_000) for vcov in ("cr1", "cr2", "bootstrap")),
]
DRAWS = 20


def timed(work: Callable) -> tuple[object, float]:
    """The processor time of all threads, which other work on the machine disturbs least."""
    start = time.process_time()
    return work(), time.process_time() - start


def steps(spec: str, data, options: dict) -> list[float]:
    fit, fitting = timed(lambda: jointlm.fit(spec, data, **options))
    return [fitting, timed(lambda: fit.df)[1], timed(lambda: fit.test("*[Intercept] = 0"))[1]]


def main(*shapes: str) -> None:
    warnings.simplefilter("ignore", jointlm.ModelWarning)
    print("| Rows | `vcov` | Clusters | Fit | `df` | A joint test |\n| --- | --- |" + " ---: |" * 4)
    for name in shapes or ("small", "tall"):
        data, predictors = make(SHAPES[name])
        for vcov, size in CASES:
            if (clusters := len(data) // size) > len(predictors):
                spec = "\n".join(formulas(predictors) + ["cluster(site)"] * (size > 1))
                rows = data.assign(site=np.arange(len(data)) % clusters)
                options = {"vcov": vcov} | ({"draws": DRAWS} if vcov == "bootstrap" else {})
                least = np.min([steps(spec, rows, options) for _ in range(20 if len(data) < 1000 else 1)], axis=0)
                over = f"{clusters:,}" if size > 1 else "units"
                cells = " | ".join(f"{x:.1f} s" if x > 0.1 else f"{1000 * x:.1f} ms" for x in least)
                print(f"| {len(data):,} | `{vcov}` | {over} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
