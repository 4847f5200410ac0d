"""Tables as people, libraries and spreadsheets save them give the right matrix, or name what is wrong."""

import numpy as np
import pytest

from tilewright import files
from tilewright.files.stored import DecimalMark

TABLE = np.array([[1.5, -2, 3], [4, 5250.25, 6]])


@pytest.fixture
def read(tmp_path):
    def read(text, part="", **options):
        (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        stored = files.inspect(f"{tmp_path}/m.csv{part}", **options)
        array = stored.load()
        assert (stored.shape, stored.dtype) == (array.shape, array.dtype)
        return array

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3\n4,5250.25,6",
        "\ufeff1.5,-2,3\r\n4,5250.25,6\r\n",
        "1.5,-2,3\r4,5250.25,6\r",
        "1.5;-2;3\n4;5250.25;6\n",
        "1.5\t-2\t3\t\n4\t5250.25\t6\t\n",
        "  1.5      -2  3\n  4   5250.25  6\n",
        "1.5,\t-2,\t3\n4,\t5250.25,\t6\n",
        "1.5 -2 3;\n4 5250.25 6;\n",
        "1.5|-2|3\n4|5250.25|6\n",
        '"1.5", "-2", "3",""\n"4", "5,250.25", "6",""\n',
        "1.5,-2,3,,\n \n\n4,5250.25,6,,\n,,,,\n",
        "# made by savetxt\n% or by Octave\n1.5,-2,3\n4,5250.25,6\n",
        "# name: A\n# type: matrix\n# rows: 2\n# columns: 3\n 1.5 -2 3\n 4 5250.25 6\n\n\n",
        "sep=;\n1,5;-2;3\n4;5250,25;6\n",
        "1,5;-2;3\n4;5.250,25;6\n",
        "1,5\t-2\t3\n4\t5\u202f250,25\t6\n",
        '"1,5",-2,3\n4,"5250,25",6\n',
        "1.5,\u22122,+3\n4,5.25025D+03,6d0\n",
        "x,y,size in mm\n1.5,-2,3\n4,5250.25,6\n",
        "Größe;Maß;z\n1,5;-2;3\n4;5250,25;6\n".encode("cp1252"),
        '"","V1","V2","V3"\n"1",1.5,-2,3\n"2",4,5250.25,6\n',
        ",,\nx,y,z\n1.5,-2,3\n4,5250.25,6\n",
        ",0,1,2\n0,1.5,-2,3\n1,4,5250.25,6\n",
        ",,0,1,2\na,7,1.5,-2,3\nb,9,4,5250.25,6\n",
        "Unnamed: 0,x,y,z\n0,1.5,-2,3\n1,4,5250.25,6\n",
        "\t0\t1\t2\n2026-01-01 08:00:00\t1.5\t-2\t3\n2026-01-01 09:00:00\t4\t5250.25\t6\n",
        '"V1" "V2" "V3"\n"1" 1.5 -2 3\n"2" 4 5250.25 6\n',
        '"2024"\t"2025"\t"2026"\n"row a"\t1,5\t-2\t3\n"row b"\t4\t5250,25\t6\n',
        "V1 V2 V3\n1 1.5 -2 3\n2 4 5250.25 6\n",
        "x,y,z\na,1.5,-2,3\nb,4,5250.25,6\n",
        "1.5 -2\t3\n4\t5250.25  6\n",
        "1.5\t-2\t3\n4 5250.25 6\n",
        "x\ty z\n\t1.5 -2 \t 3\n\t4 5250.25\t\t6\n",
        '"x" "y" "z"\n"1"\t1.5 -2 3\n"2" 4\t5250.25 6\n',
        "\tx\ty\tz\nrow 1.a\t1.5\t-2\t3\nrow 1.b\t4\t5250.25\t6\n",
    ],
)
def test_every_spelling_gives_the_same_matrix(read, text):
    np.testing.assert_array_equal(read(text), TABLE, strict=True)


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("Report 2026\n\n1.5;-2;3\n4;5250.25;6\n", ":A3"),
        ("id,0,1,2\n0,1.5,-2,3\n1,4,5250.25,6\n", ":B2"),
        ("x y z\n1 1.5 -2 3\n2 4 5250.25 6\n", ":b2"),  # The first line could be a title above four columns.
        (",0,1,2\n,1.5,-2,3\n,4,5250.25,6\n", ":B2"),  # The first line could be numbers, beside an empty column.
    ],
)
def test_a_table_with_a_title_or_numbers_for_labels_needs_its_first_cell(read, text, part):
    with pytest.raises(ValueError, match="name their first cell"):
        read(text)
    np.testing.assert_array_equal(read(text, part), TABLE)


@pytest.mark.parametrize(
    ("text", "part", "unlabelled", "whole"),
    [
        ("0,1,2\n1.5,-2.0,3.0\n", ":A2", [[1.5, -2, 3]], [[0, 1, 2], [1.5, -2, 3]]),
        ("0,1\n3,4\n", ":A2", [[3, 4]], [[0, 1], [3, 4]]),
        ("0\t1\n1e-05\tinf\n", ":A2", [[1e-5, np.inf]], [[0, 1], [1e-5, np.inf]]),
        ("0\n2.5\n", ":A2", [[2.5]], [[0], [2.5]]),
        ('"7" "8"\n3 4\n', ":A2", [[3, 4]], [[7, 8], [3, 4]]),
        ('"1" 5\n"2" 6\n', ":B1", [[5], [6]], [[1, 5], [2, 6]]),
    ],
)
def test_numbers_that_may_be_labels_need_the_first_cell(read, text, part, unlabelled, whole):
    with pytest.raises(ValueError, match=rf"line 1: .* may be .*label.*{part} to skip .*:A1 to read"):
        read(text)
    assert (read(text, part).tolist(), read(text, ":A1").tolist()) == (unlabelled, whole)


@pytest.mark.parametrize("text", [",0\n0,5\n1,6\n", '"x"\n"1" 5\n"2" 6\n', '"x"\n"1",5\n"2",6\n', 'x\n5\n6\n""\n'])
def test_one_column_is_read_without_its_labels(read, text):
    assert read(text).tolist() == [[5], [6]]


def test_the_advice_skips_an_index_between_spaces_too(read):
    with pytest.raises(ValueError, match=":B2 to skip"):
        read(" 0 1\n0 1.5 2\n")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("1,2\n,\n3,4\n", 2),
        (",\n1,2\n", 1),
        ("x,y\n,\n1,2\n", 2),
        ("1\t2\n\t\n3\t4\n", 2),
        ("1 2\n \n3 4\n", 2),
        ('1\n""\n3\n', 2),
        (",x,y\n0,1,2\n1,,\n", 3),
        (",0,1\n0,1,\n1,3,\n", 2),
    ],
)
def test_the_missing_values_of_pandas_are_never_dropped(read, text, line):
    with pytest.raises(ValueError, match=rf"line {line}\b.*na_rep='nan'"):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["1,2\r\n3,4\r\n", "x\ty\n1\t2\n", "5"])
def test_utf_16_is_refused_by_name(read, text, encoding):
    with pytest.raises(ValueError, match=r"UTF-16.*save the file as UTF-8 text$"):
        read(text.encode(encoding))


@pytest.mark.parametrize(
    ("text", "point", "comma"), [("1,234;5", 1234, 1.234), ("1.234;5", 1.234, 1234), ("1.234\t5", 1.234, 1234)]
)
def test_a_mark_that_may_mean_thousands_needs_the_option(read, text, point, comma):
    with pytest.raises(ValueError, match=r"line 1: .*234.*--decimal"):
        read(text)
    assert read(text, decimal=DecimalMark.POINT).tolist() == [[point, 5]]
    assert read(text, decimal=DecimalMark.COMMA).tolist() == [[comma, 5]]


@pytest.mark.parametrize("text", ["1.234,5", "1.234 5", "1.234\t5.000", "1.234;5.0"])
def test_three_decimals_are_decimals_where_nothing_suggests_thousands(read, text):
    assert read(text).tolist() == [[1.234, 5]]


def test_a_declared_decimal_comma_never_separates_cells(read):
    assert read("1,5\n2,25\n", decimal=DecimalMark.COMMA).tolist() == [[1.5], [2.25]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no numbers"),
        ("1,2\n\n3\n", "line 1 has 2 values, but line 3 has 1"),
        ("1,2,3\n4,,6\n", "line 2: a cell is empty"),
        ("1\t\t3\n4\t5\t\n", "line 1: a cell is empty"),
        ("#DIV/0!,2\n3,4\n", "line 1: '#DIV/0!' is not a number"),
        ("1,2\n#N/A,4\n", "line 2: '#N/A' is not a number"),
        ("NA,NA\n3,4\n", "line 1: 'NA' is not a number"),
        ("1,2\n3,(4)\n", r"line 2: '\(4\)' is not a number"),
        ("1.5;2\n3;4,5\n", "line 2: '4,5' is not a number"),
        ("1,5;2\n3;4.5\n", "line 2: '4.5' is not a number"),
        ("1,5 2,5\n", "line 1: '5 2' is not a number"),
        (b"1,2\n3,\xff\n", "line 2: not plain UTF-8"),
        ("1 234,5\t2\n3\t4\n", "line 1: the spaces in '1 234,5' may set off thousands"),
        ("1 2\nabc 3 4\n", "line 1 has 2 values, but line 2 has 3"),
        ("# name: A\n# type: matrix\n 1 2\n\n# name: B\n# type: matrix\n 3 4\n", "line 6: this Octave file"),
        ("# name: A\n# type: sparse matrix\n# nnz: 2\n1 1 5\n2 2 6\n", "line 2: this Octave file"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(read, text, cause):
    with pytest.raises(ValueError, match=rf"m\.csv: .*{cause}"):
        read(text)


def test_whole_numbers_keep_every_digit(read):
    assert read(f"{2**53 + 1},{-(2**63)}").tolist() == [[2**53 + 1, -(2**63)]]
    assert read(f"{2**70},1e300,0.12345678901234567891").tolist() == [[2.0**70, 1e300, 0.12345678901234568]]


@pytest.mark.parametrize("row", [[1, 2**63], [0.5, 2**53 + 1], [1j, -(2**53) - 1]])
def test_whole_numbers_are_rounded_only_on_request(read, row):
    text = f"0,0\n{row[0]},{row[1]}"
    with pytest.raises(ValueError, match=rf"line 2: {abs(row[1])} .*--dtype float64"):
        read(text)
    assert read(text, may_round=True)[1].tolist() == [row[0], float(row[1])]


def test_complex_numbers_are_read_as_numpy_and_matlab_write_them(read):
    assert read("1,2\n (1+2j),3-4.5i\n").tolist() == [[1, 2], [1 + 2j, 3 - 4.5j]]
    np.testing.assert_array_equal(read("NaN+NaNi,1-Infi\n"), [[complex("nan+nanj"), complex("1-infj")]])


def test_a_first_row_of_nan_and_inf_is_data(read):
    np.testing.assert_array_equal(read("NaN,Inf\n1,2\n"), [[np.nan, np.inf], [1, 2]])
