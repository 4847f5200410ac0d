"""Tables for terminals and notebooks."""

import xml.etree.ElementTree as xml

import pytest

from tilewright.measure.display import duration, html_table, text_table


@pytest.mark.parametrize(
    ("seconds", "text"), [(5e-8, "0.05 us"), (9.997e-4, "1 ms"), (0.0123, "12.3 ms"), (0.9999, "1 s"), (7200, "7200 s")]
)
def test_a_duration_has_three_figures_and_no_exponent(seconds, text):
    assert duration(seconds) == text


def test_columns_line_up():
    assert text_table([("a", "100"), ("long", "2")], ("name", "n"), right=[1]) == "name    n\na     100\nlong    2"


def test_cells_stay_text_in_html():
    text = '<script>alert("x")</script> & co'
    table = xml.fromstring(html_table([(text, "caf\udce9")], (text, "b"), caption=text).encode())
    assert list(table.itertext()) == [text, text, "b", text, "caf\\udce9"]
