"""Fit seeded random models by REML and ML, and have a slow search from many starts judge the results.

    python benchmarks/optimiser.py --count 10000
    python benchmarks/optimiser.py --replay 1234

The models have 2 to 12 outcomes and up to 500 rows, with restrictions, patterns in Σ, weights and missing values;
one in four is false of its data. Every fit is summarised. A sample of the fits and of the refusals is judged.
Verdicts in capitals are faults: their seeds are printed, and the exit status is 1.
"""

import argparse
import re
import sys
import traceback
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import takewhile
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from multistart import Likelihood, Summit, is_spike, search
from numpy.linalg import matrix_rank
from threadpoolctl import threadpool_limits

import jointlm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from dense import Stacked
from systems import PATTERNS, random_system

SLACK = 1e-5  # of log-likelihood


def model_of(seed):
    rng = np.random.default_rng(seed)
    q = int(rng.integers(2, 13))
    shape = {
        "n": round(np.exp(rng.uniform(np.log(q + 5), np.log(500)))),
        "pattern": str(rng.choice(["free"] * 4 + [name for name in PATTERNS if name != "given"])),
        "restrictions": int(rng.choice([0, 0, 1, 2, 4])),
        "missing": float(rng.choice([0, 0, 0.1, 0.3])),
        "weights": bool(rng.random() < 0.2),
    }
    system = random_system(rng, q=q, **shape)
    if false := bool(rng.random() < 0.25):  # each outcome gets another's values, which makes several maxima likelier
        names = list(system.predictors)
        system = replace(system, data=system.data.rename(columns=dict(zip(names, np.roll(names, 1), strict=True))))
    return system, ("reml", "ml")[seed % 2], {"q": q, "false": false} | shape


def fails_rank_condition(model):
    """Whether, on the rows that observe some freely covarying outcomes, a combination of those is fitted exactly."""
    X, Y = model.unstack(model.X), model.unstack(model.y)
    # Outcomes with a variance of their own that is free, as is each covariance among them.
    free = (model.S[np.count_nonzero(np.triu(model.S), axis=(1, 2)) == 1] != 0).any(axis=0)
    candidates = {
        tuple(np.flatnonzero(row & block)) for row in model.seen for block in [*free, *np.eye(model.q, dtype=bool)]
    }
    for block in (list(block) for block in candidates if block and free[np.ix_(block, block)].all()):
        rows, uses = model.seen[:, block].all(axis=1), X[block].any(axis=1)
        if uses.sum(axis=0).max() <= 1:  # no ties among them
            columns = np.hstack(X[block][:, rows])
            if matrix_rank(np.hstack([columns, Y[block][:, rows].T])) < matrix_rank(columns) + len(block):
                return True
    return False


def judge(system, method, fit, edge, starts, seed):
    """`fit` is None for a refusal, and `edge` then the Σ at which jointlm's best climb ended, if it made any."""
    model = Stacked(system)
    if not model.X.shape[1]:
        return "not judged: every coefficient is fixed"
    if matrix_rank(model.X) < model.X.shape[1]:
        return "not judged: aliased columns"
    short = fails_rank_condition(model)
    if short and model.seen.all():
        return "rightly: rank [X Y] is short" if fit is None else "FITTED THOUGH RANK [X Y] IS SHORT"
    likelihood = Likelihood(model, method == "reml")
    if fit is not None and abs(likelihood(model.nearest(fit.sigma.to_numpy()))[0] - fit.llf) > SLACK:
        return "WRONG LIKELIHOOD"
    summits = search(likelihood, starts, np.random.default_rng(seed))
    if fit is None:
        if edge is not None and summits[0].interior:  # random starts can miss a narrow way to the boundary
            theta = model.nearest(edge + 1e-8 * np.diag(edge.diagonal()))  # any nearer, the dense sums are rounding
            summits = sorted([*summits, Summit(likelihood(theta)[0], False, is_spike(likelihood, theta))], reverse=True)
        return judge_refusal(summits, short)
    higher = [summit for summit in summits if summit.llf > fit.llf + SLACK]
    if all(summit.spike for summit in higher):
        return "beaten only on a spike" if higher else "not beaten"
    return "BEATEN BY AN INTERIOR MAXIMUM" if any(s.interior for s in higher) else "BEATEN TOWARDS THE BOUNDARY"


def judge_refusal(summits, short):
    if not any(summit.interior for summit in summits):
        return "rightly: no interior maximum"
    higher = list(takewhile(lambda summit: not summit.interior, summits))
    if not higher and not short:
        return "REFUSED AN INTERIOR MAXIMUM"
    if all(summit.spike for summit in higher):
        return "an interior maximum, beaten only on a spike"
    return "rightly: the boundary beats a local maximum"


def trial(seed, every, starts, refusals=1):
    """The seed; "fit" or the error, with its names and numbers blanked; the verdict."""
    system, method, _ = model_of(seed)
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", jointlm.ModelWarning)
        fit, edge, result = None, None, "fit"
        try:
            fit = jointlm.fit(system.spec, system.data, method=method)
            str(fit.summary())
        except Exception as error:
            result = (
                f"{type(error).__name__}: " + re.sub(r"'?y?\d+'?((, | and )'?y?\d+'?( more)?)*", "_", str(error))[:70]
            )
            if fit is not None or not isinstance(error, jointlm.JointlmError):
                return seed, result, "CRASHED"
            edge = getattr(error.__context__, "Sigma", None)
        warnings.simplefilter("ignore")
        sampled = seed // 2 % (refusals if fit is None else every) == 0
        return seed, result, judge(system, method, fit, edge, starts, seed) if sampled else "not in the sample"


def replay(seed, starts):
    system, method, shape = model_of(seed)
    print(method, shape, system.spec, sep="\n")
    try:
        fit = jointlm.fit(system.spec, system.data, method=method)
        print(fit.summary(), f"llf = {fit.llf}", sep="\n")
    except Exception:
        traceback.print_exc()
    print(*search(Likelihood(Stacked(system), method == "reml"), starts, np.random.default_rng(seed)), sep="\n")
    print(trial(seed, 1, starts)[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--every", type=int, default=10, help="judge one fit in so many")
    parser.add_argument("--refusals", type=int, default=1, help="judge one refusal in so many")
    parser.add_argument("--starts", type=int, default=8)
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--replay", type=int, metavar="SEED", help="show one model, its fit and the search")
    options = parser.parse_args()
    if options.replay is not None:
        return replay(options.replay, options.starts)
    counts, faults = Counter(), defaultdict(list)
    seeds = range(options.first, options.first + options.count)
    with get_context("spawn").Pool(options.jobs) as pool:
        run = partial(trial, every=options.every, starts=options.starts, refusals=options.refusals)
        for seed, result, verdict in pool.imap(run, seeds, 10):
            counts[result, verdict] += 1
            if verdict.isupper():
                faults[verdict].append(seed)
                print(f"seed {seed}: {verdict}", file=sys.stderr)
    print("| Result | Verdict | Models |\n| --- | --- | --: |")
    for (result, verdict), count in sorted(counts.items()):
        print(f"| {' '.join(result.split())} | {verdict} | {count:,} |")
    for verdict, failing in faults.items():
        print(f"{verdict}:", *failing)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
