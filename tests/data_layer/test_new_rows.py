import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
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


def test_categories_with_unsigned_codes():
    sex = pa.array(ROWS.sex.tolist()).dictionary_encode().cast(pa.dictionary(pa.uint8(), pa.string()))
    columns = {"y": pa.array(ROWS.y), "sex": sex}
    for data in (columns, pa.table(columns)):
        assert jointlm.fit("y ~ sex", data).augment().sex.tolist() == ROWS.sex.tolist()


def test_a_sheet_is_searched_for_totals_whatever_its_columns_hold(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "d.xlsx"
    odd = [datetime.timedelta(hours=30), datetime.time(3), datetime.date(2020, 1, 1), True]
    for row in [["x", "id", "a", "b", "c", "d", "e"], [1, 1, *odd, odd[0]], [2, 2, *odd, odd[2]]]:
        book.active.append(row)
    book.save(path)
    assert cells(column(path)) == [1, 2]
    book.active.append([3, "Total"])
    book.save(path)
    with pytest.raises(jointlm.DataError, match="summed up"):
        column(path)
