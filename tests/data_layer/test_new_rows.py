import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reading import cells, column

import jointlm

ROWS = pd.DataFrame({"y": [1, 2, 4, 3, 7, 9], "sex": list("FMFMMF"), "code": ["01", "a", "a", "01", "b", "b"]})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("spec", ["y ~ sex + code", 'y ~ I(sex == "F") + I(code == "01")'])
def test_a_few_new_rows_keep_the_types_of_the_fit(request, write, spec, streamed):
    if streamed:
        request.getfixturevalue("streaming")
    fit = jointlm.fit(spec, ROWS)
    for new in (write("sex,code\nF,01\n"), ROWS[:1]):
        assert_allclose(fit.predict(new), fit.fittedvalues[:1], rtol=1e-12)


def test_text_may_follow_chunks_of_logicals(streaming, write):
    values = ["T", "F"] * 90 + ["M"]
    assert cells(column(write("\n".join(["x", *values])))) == values
