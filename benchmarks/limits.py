"""Go just past each stated limit, in a fresh process under a cap of 2 GB, and time the refusal.

    python benchmarks/limits.py [-k TEXT]

The time is that of the call alone, without imports or making the data. The exit status is 1 if any input is accepted,
ends in another exception, or takes a second or more.
"""

import argparse
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import jointlm

CAP = 2 * 2**30


def names(stem, count, between=", "):
    return between.join(f"{stem}{k}" for k in range(count))


def table(n=50, q=1, p=1, missing=0.0, **levels):
    rng = np.random.default_rng(0)
    Y = np.where(rng.random((n, q)) < missing, np.nan, rng.normal(size=(n, q)))
    frame = pd.DataFrame(
        np.hstack([Y, rng.normal(size=(n, p))]), columns=f"{names('y', q)}, {names('x', p)}".split(", ")
    )
    return frame.assign(**{name: np.arange(n) % count for name, count in levels.items()})


def outcomes(q):
    return f"cbind({names('y', q)})"


# The spec, the shape of its data, and any hypothesis whose test is to be timed instead of the fit.
CASES = {
    "characters": ("y0 ~ x0\n" + "# note\n" * 300_000, {}),
    "tokens in a statement": ("y0 ~ " + " + ".join(["x0"] * 25_001), {}),
    "nesting": ("y0 ~ " + "(" * 101 + "x0" + ")" * 101, {}),
    "nesting through names": (
        "y0 ~ x0; a0 := y0[x0]\n" + "".join(f"a{200 - k} := a{199 - k}\n" for k in range(200)),
        {},
    ),
    "terms from *": (f"y0 ~ {names('x', 40, ' * ')}", {"p": 40}),
    "terms from ^": (f"y0 ~ ({names('x', 300, ' + ')})^9", {"p": 300}),
    "degree": ("y0 ~ poly(x0, 31)", {}),
    "knots": ("y0 ~ ns(x0, df = 1001)", {}),
    "values of a sequence": ("y0 ~ ns(x0, knots = 1:1e9)", {}),
    "intervals of cut": ("y0 ~ cut(x0, 10001)", {}),
    "levels": ("y0 ~ factor(g)", {"n": 1_000_001, "g": 1_000_001}),
    "levels of interaction": ("y0 ~ interaction(g, h)", {"n": 2000, "g": 1001, "h": 1000}),
    "levels under contr.poly": ("y0 ~ ordered(g)", {"n": 200, "g": 96}),
    "levels under contr.sum": ("y0 ~ C(factor(g), contr.sum)", {"n": 9000, "g": 4001}),
    "outcomes": (f"{outcomes(501)} ~ x0", {"q": 501}),
    "outcomes from by": ("y0 ~ x0; by(g, unit = h)", {"n": 501 * 50, "g": 501, "h": 50}),
    "columns": ("y0 ~ factor(g):factor(h)", {"n": 100_000, "g": 64, "h": 63}),
    "coefficients": (f"{outcomes(100)} ~ {names('x', 60, ' + ')}", {"n": 1000, "q": 100, "p": 60}),
    "coefficients of a factor": (f"{outcomes(2)} ~ factor(g)", {"n": 100_000, "q": 2, "g": 3001, "missing": 0.1}),
    "patterns": (f"{outcomes(60)} ~ x0", {"n": 200_000, "q": 60, "missing": 0.3}),
    "free entries": (f"{outcomes(121)} ~ x0", {"n": 1000, "q": 121}),
    "free entries, 500 outcomes": (f"{outcomes(500)} ~ x0", {"n": 1000, "q": 500}),
    "entries with ties": (f"{outcomes(500)} ~ x0; same(cov(*))", {"n": 1000, "q": 500}),
    "entries times coefficients": (
        f"{outcomes(40)} ~ {names('x', 13, ' + ')}",
        {"n": 1000, "q": 40, "p": 13, "missing": 0.001},
    ),
    "equations in a test": ("y0 ~ factor(g)", {"n": 5000, "g": 2002}, "y0[factor(g)] = 0"),
}


def refuse(name):
    spec, shape, *hypothesis = CASES[name]
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    warnings.simplefilter("ignore", jointlm.ModelWarning)
    ask, arguments = jointlm.fit, (spec, table(**shape))
    if hypothesis:
        ask, arguments = ask(*arguments).test, hypothesis
    start, refusal = time.perf_counter(), None
    try:
        ask(*arguments)
    except jointlm.JointlmError as error:
        refusal = str(error).split("\n")[0]
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, refusal


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", default="", help="only limits whose name contains this")
    chosen, faults = [name for name in CASES if parser.parse_args().k in name], 0
    print("| Limit | Seconds | Peak memory, MB | Message |\n| --- | --: | --: | --- |")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, (seconds, megabytes, refusal) in zip(chosen, pool.map(refuse, chosen), strict=True):
            print(f"| {name} | {seconds:.2f} | {megabytes:.0f} | {refusal or 'ACCEPTED'} |", flush=True)
            faults += refusal is None or seconds >= 1
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
