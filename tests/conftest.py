import pytest
from threadpoolctl import threadpool_limits

pytest.register_assert_rewrite("agreement")


@pytest.fixture(scope="module")
def one_blas_thread():
    """On the small matrices of the dense estimators, BLAS's threads cost far more than they save."""
    with threadpool_limits(1):
        yield
