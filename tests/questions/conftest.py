import numpy as np
import pandas as pd
import pytest
from datasets import load


@pytest.fixture(autouse=True)
def _one_thread(one_blas_thread):
    return


@pytest.fixture
def cars():
    """With the columns that tests/fixtures/questions.R adds."""
    d = load("mtcars")
    engine, gears = np.where(d.vs, "straight", "v"), "g" + d.gear.astype(str)
    return d.assign(engine=engine, heavy=d.wt > 3.3, twice=2 * d.wt, gears=gears, box=d.am + 1)


@pytest.fixture
def trial():
    """Three correlated outcomes, three shares, a factor large enough to absorb, and `gappy`: y1 with dropout."""
    rng, n = np.random.default_rng(4), 240
    d = pd.DataFrame({"age": rng.normal(size=n), "z": rng.normal(size=n), "w": rng.uniform(0.5, 2, n)})
    d = d.assign(trt=rng.choice(["a", "b", "c"], n), site=[f"s{i % 48:02}" for i in range(n)])
    shared = rng.normal(size=n)
    for name in ("y1", "y2", "y3"):
        d[name] = d.age + shared + 0.5 * rng.normal(size=n)
    d = d.assign(s1=0.3 + d.y1 / 40, s2=0.3 + d.y2 / 50, gappy=d.y1.mask(d.y2 + rng.normal(size=n) > 1))
    return d.assign(s3=1 - d.s1 - d.s2).set_axis([f"p{i}" for i in range(n)])
