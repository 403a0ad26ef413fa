"""Time each feature through Python at several sizes, beside a plain fit with as many columns.

python benchmarks/features.py [--rows 200 100000 1000000] [-k TEXT]
"""

import argparse
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd

import jointlm

YS = "cbind(y0, y1, y2)"
BASE = "y0 ~ x0 + x1 + x2; y1 ~ x1 + x3 + x4; y2 ~ x0 + x4 + x5"
MANY = " + ".join(f"x{k}" for k in range(20))


def table(n):
    rng = np.random.default_rng(0)
    columns = {f"x{k}": rng.normal(size=n) for k in range(40)}
    columns |= {f"y{j}": columns["x0"] + columns["x39"] + rng.normal(size=n) for j in range(12)}
    columns |= {f"m{j}": np.where(rng.random(n) < 0.3, np.nan, columns[f"y{j}"]) for j in range(12)}
    columns |= {"s0": 0.3 + columns["y0"] / 50, "s1": 0.3 + columns["y1"] / 50, "w": rng.uniform(1, 2, n)}
    columns |= {"s2": 1 - columns["s0"] - columns["s1"], "p": columns["x6"] + columns["x7"] + columns["x39"]}
    columns |= {"firm": np.arange(n) % 5, "t": np.arange(n) // 5, "site": rng.integers(1000, size=n)}
    frame = pd.DataFrame(columns)
    for name, levels in {"a": 3, "b": 8}.items():
        frame[name] = (
            pd.Series([f"{name}{k}" for k in range(levels)], dtype="str").take(rng.integers(levels, size=n)).array
        )
    return frame.assign(person=pd.Categorical(rng.integers(10_000, size=n)))


# The spec, and how many numeric predictors a plain fit of three outcomes needs to have as many columns.
FITS = {
    "text factors": (f"{YS} ~ a + b", 9),
    "interactions": (f"{YS} ~ a * b + a * x0", 26),
    "log, ifelse, cut": (f"{YS} ~ log(w) + ifelse(x0 > 0, x1, 0) + cut(x2, 4)", 5),
    "poly, scale": (f"{YS} ~ poly(x0, 4) + scale(x1)", 5),
    "splines": (f"{YS} ~ ns(x0, df = 5) + bs(x1, df = 5)", 10),
    "lag, diff": (f"{YS} ~ lag(x0) + diff(x1) + x2", 3),
    "weights, subset, offset": (f"{YS} ~ x0 + x1 + x2 + offset(x3); weights(w); subset(x4 > -2)", 5),
    "40 restrictions": (f"{YS} ~ {MANY}; " + "; ".join(f"same(*[x{k}])" for k in range(20)), 20),
    "shares": ("cbind(s0, s1, s2) ~ x0 + x1 + x2; s0 + s1 + s2 = 1", 3),
    ":= with mean()": (f"{BASE}; ratio := y0[x0] / mean(w)", 6),
    "instruments": (f"{YS} ~ x0 + p; instruments(x0 + x6 + x7)", 4),
    "by, 5 levels": ("y0 ~ x0 + x1 + x2; by(firm, unit = t)", 3),
    "10,000 fixed effects": (f"{YS} ~ {MANY} + person", 20),
    "12 outcomes, 4,096 patterns": (f"cbind({', '.join(f'm{j}' for j in range(12))}) ~ x0 + x1 + x2", 12),
    "cr2, 1,000 clusters": (f"{BASE}; cluster(site)", 6),
    "cr1, units": (f'{BASE}; options(vcov = "cr1")', 6),
    "cr2, units": (f'{BASE}; options(vcov = "cr2")', 6),
    "cr3, units": (f'{BASE}; options(vcov = "cr3")', 6),
    "hac": (f'{BASE}; options(vcov = "hac")', 6),
    "bootstrap, 99 draws of 1,000 clusters": (f'{BASE}; cluster(site); options(vcov = "bootstrap", draws = 99)', 6),
}
QUESTIONS = {
    "summary": lambda fit, rows: str(fit.summary()),
    "test": lambda fit, rows: fit.test("*[x0] = 0"),
    "estimate, max-t": lambda fit, rows: fit.estimate("*[x0], cor(*)", adjust="max-t"),
    "sigma_table": lambda fit, rows: fit.sigma_table(),
    "anova": lambda fit, rows: fit.anova(),
    "means": lambda fit, rows: fit.means("a"),
    "sensitivity": lambda fit, rows: fit.sensitivity(),
    "resid": lambda fit, rows: fit.resid,
    "predict": lambda fit, rows: fit.predict(rows),
    "predict with intervals": lambda fit, rows: fit.predict(rows, interval="prediction"),
    "diagnostics": lambda fit, rows: fit.diagnostics(),
    "compare": lambda fit, rows: jointlm.compare(fit, fit),
}


def least(run, prepare=lambda: None):
    """The least time of up to three runs, each on a fresh `prepare()`."""
    times = []
    while len(times) < 3 and sum(times) < 3:
        given = prepare()
        start = time.perf_counter()
        run(given)
        times.append(time.perf_counter() - start)
    return min(times)


def fitting(spec, rows):
    return lambda _=None: jointlm.fit(spec, rows).bse


def peak(run):
    tracemalloc.start()
    run()
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return megabytes


def show(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else cell for cell in cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 100_000, 1_000_000])
    parser.add_argument("-k", default="", help="only features whose name contains this")
    options = parser.parse_args()
    warnings.simplefilter("ignore", jointlm.ModelWarning)
    tables = [table(n) for n in options.rows]
    show("Feature", *(f"{n:,} rows, s" for n in options.rows), "Over a plain fit", "Arrays, MB")
    show("---", *["--:"] * (len(tables) + 2))
    for name, (spec, columns) in FITS.items():
        if options.k in name:
            times = [least(fitting(spec, rows)) if len(rows) > 1000 or "000" not in name else "" for rows in tables]
            plain = least(fitting(f"{YS} ~ {' + '.join(f'x{k}' for k in range(columns))}", tables[-1]))
            show(name, *times, times[-1] / plain, f"{peak(fitting(spec, tables[-1])):,.0f}")
    for name, ask in QUESTIONS.items():
        if options.k in name:
            spec = BASE.replace("x1 + x2", "x1 + a")
            timed = (
                least(lambda fit, r=r, ask=ask: ask(fit, r), lambda r=r, s=spec: jointlm.fit(s, r)) for r in tables
            )
            show(f"then {name}", *timed, "", "")


if __name__ == "__main__":
    main()
