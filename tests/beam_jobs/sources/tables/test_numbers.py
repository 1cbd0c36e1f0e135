"""Numbers in table cells, however they are written."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shardline.beam_jobs.sources.tables import numbers

FORMS = st.sampled_from(["{:.0f}", "{:.3f}", "{:,.2f}", "{:+.1f}", "{:.4e}"])


def parse(cells, mark=None):
    return numbers.parse(cells, mark or numbers.decimal_mark(cells), "", range(len(cells)))


@given(st.lists(st.tuples(st.floats(-1e9, 1e9), FORMS), max_size=20), st.sampled_from(".,"))
def test_every_way_to_write_a_number_gives_its_value(written, mark):
    english = ["0.5", *(form.format(value) for value, form in written)]
    cells = [c.translate(str.maketrans(".,", ",.")) for c in english] if mark == "," else english
    assert parse(cells).cells() == [float(cell.replace(",", "")) for cell in english]


def test_typed_missing_and_faulty_cells_among_texts():
    values, others = parse(["1,5", 1.234, None, "n/a", "1.234", "abc", [1], True])
    np.testing.assert_array_equal(values, [1.5, 1.234, np.nan, np.nan, 1234, np.nan, np.nan, 1])
    assert others == {5: "abc", 6: "[1]"}
