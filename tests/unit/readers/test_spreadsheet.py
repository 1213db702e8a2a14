"""Header detection and record splitting."""

import pytest

from flockwise.readers.spreadsheet import parse_table


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", " ", " \N{NO-BREAK SPACE}"])
def test_delimiter_is_detected_from_header_below_title(delimiter):
    text = 'Survey, hall 2\nname/x (m)/y [m]\n\n"robot 1"/1.5/-2\n'.replace("/", delimiter)
    table = parse_table(text, "agents")
    assert [(column.name, column.unit) for column in table.columns] == [("name", ""), ("x", "m"), ("y", "m")]
    assert table.records == [["robot 1", "1.5", "-2"]]
    assert table.row_numbers == [4]


def test_whitespace_delimited_rows_may_be_padded():
    assert parse_table("  x    y  \r\n  1   20  \r\n   \r\n", "agents").records == [["1", "20"]]


def test_unclosed_quote_in_whitespace_delimited_row_does_not_merge_cells():
    records = parse_table('note x y\n"spare 1 2\n" 3 4\n', "agents").records
    assert [record[1:] for record in records] == [["1", "2"], ["3", "4"]]


def test_missing_trailing_cells_are_empty():
    assert parse_table("x,y,note\n1,2\n", "agents").records == [["1", "2", ""]]
