"""The two kernels for the terms in P_r agree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jointlm.core import slopes
from jointlm.core.patterns import Columns, Patterns
from jointlm.core.structure import Structure, unstructured

BANDED = Structure(np.zeros((4, 4)), np.array([0, 1, 2, 3, 1, 2, 3]), np.array([0, 1, 2, 3, 0, 1, 2]))
TIED = Structure(BANDED.origin, BANDED.a, BANDED.b, np.repeat(np.eye(2), [4, 3], axis=0))


@pytest.mark.parametrize("structure", [unstructured(4), BANDED, TIED])
def test_contracting_equals_explicit_matrices(structure):
    rng = np.random.default_rng(0)
    bases = Columns(rng.normal(size=(20, 9)), (2, 0, 4, 3), Patterns(np.ones((1, 4), bool), np.array([20.0]), (20,)))
    LW, Phi, w = (
        rng.normal(size=(4, 4)),
        np.cov(rng.normal(size=(9, 30))),
        np.cov(rng.normal(size=(structure.size, 30))),
    )
    U, V = rng.normal(size=(2, 9, 5))
    explicit = slopes.Explicit(slopes._matrices(bases, structure, LW[None]), Phi)
    contracted = slopes._Contracted(bases, structure, LW, Phi)
    assert_allclose(contracted.traces(), explicit.traces(), rtol=1e-9)
    assert_allclose(contracted.products(w), explicit.products(w), rtol=1e-9)
    assert_allclose(contracted.forms(U, V), explicit.forms(U, V), rtol=1e-9)
    assert_allclose(contracted.forms(U, V[:, :1]), explicit.forms(U, V[:, :1]), rtol=1e-9)
