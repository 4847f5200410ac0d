"""How a table of text is laid out and spelled, and its rows in one plain spelling: 1234.5|-2|3+4j."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from tilewright.files import numerals
from tilewright.files.numerals import Line
from tilewright.files.stored import DecimalMark, Source

SEPARATOR = "|"
PADDING = " \t\n,;\N{NO-BREAK SPACE}"  # spreadsheets pad rows with empty cells, and tables with empty rows

COMMENT = re.compile(r" *[#%]([ a-z]|$)|sep=")  # #N/A and #DIV/0! are cells; "sep=;" is a note to Excel
OCTAVE_VARIABLE = re.compile(r"# type: ([a-z_ ]*(matrix|scalar|range))$")
OCTAVE_LIST = re.compile("sparse|diagonal|permutation|range")  # which are not saved row by row
LABEL = re.compile(r"(?!(na|n/a|nan|null|none|inf|infinity|true|false)[ij]?\b)[^\W\d]", re.IGNORECASE)
GROUPED = re.compile(r"(?<![^| +-])[1-9][0-9]{0,2}([,\xa0\u202f][0-9]{3})+(?![^|. ])")
EITHER_MARK = re.compile(r"[+\u2212-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # a thousand, or one?
IMAGINARY_UNIT = re.compile(r"i(?:(?<=[0-9.]i)|(?<=NaNi|Infi))\b")
NUMBER = r"[+\u2212-]?([0-9.,]+([ed][+-]?[0-9]+)?|nan|inf)"
SPACED_NUMBERS = re.compile(rf"{NUMBER}( +{NUMBER})+", re.IGNORECASE)
SPACED_THOUSANDS = re.compile(r"[+\u2212-]?[1-9][0-9]{0,2}( [0-9]{3})+([.,][0-9]+)?")
QUOTED_ROW_NAME = re.compile(r'"[^".,]*"[ \t,;]+[^ \t,;"]')  # R quotes names, even "1", and never numbers
QUOTED_WHOLE_NUMBERS = re.compile(r'("[0-9]+"[ \t,;]?)+')
EMPTY_CORNERS = ("", "Unnamed: 0")  # pandas gives that name to the empty corner of a table that it reads
MISSING_VALUES_ADVICE = "write nan for each missing value, as pandas does with na_rep='nan'"
SWAP_MARKS = str.maketrans(".,", ",.")


@dataclasses.dataclass(frozen=True)
class Dialect:
    source: Source
    first_line: int = 1
    label_columns: int = 0
    delimiter: str = " "  # a space stands for any run of white space
    decimal: DecimalMark = DecimalMark.POINT

    def rows(self) -> Iterator[Line]:
        """The rows of numbers, in the plain spelling."""
        swap = self.decimal is DecimalMark.COMMA
        for number, text in self.cells():
            if swap:
                text = text.translate(SWAP_MARKS)
            if "," in text or not text.isascii():
                text = GROUPED.sub(lambda digits: re.sub(r"\D", "", digits[0]), text.replace("\N{MINUS SIGN}", "-"))
            yield number, IMAGINARY_UNIT.sub("j", text) if "i" in text else text

    def cells(self) -> Iterator[Line]:
        """The rows without their labels and quotes, with SEPARATOR between the cells."""
        for number, text in self.filled_lines():
            text = self.separated(number, text)
            if self.label_columns:
                text = "".join(text.split(SEPARATOR, self.label_columns)[self.label_columns :])
            if not text:
                raise ValueError(f"line {number} has a label but no numbers: delete it, or {MISSING_VALUES_ADVICE}")
            yield number, text

    def separated(self, number: int, text: str) -> str:
        """One line without its quotes, with SEPARATOR between the cells."""
        if '"' in text:
            text = text.replace("\t", " ") if self.delimiter == " " else text
            try:
                cells = next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True))
            except csv.Error as error:
                raise ValueError(f"line {number}: unmatched quote") from error
            return SEPARATOR.join(cells).rstrip(SEPARATOR)
        return SEPARATOR.join(text.split()) if self.delimiter == " " else text.replace(self.delimiter, SEPARATOR)

    def split(self, line: Line) -> list[str]:
        return [cell.strip() for cell in self.separated(*line).split(SEPARATOR)]

    def filled_lines(self) -> Iterator[Line]:
        """The lines that have something in a cell, without the empty cells at their ends."""
        return ((number, text.rstrip(PADDING)) for number, text in self.lines() if not _is_empty(text))

    def lines(self) -> Iterator[Line]:
        """Every line from the first one on, except for comments."""
        variables = 0
        for number, text in itertools.islice(numerals.lines(self.source.path), self.first_line - 1, None):
            if not COMMENT.match(text.rstrip(PADDING)):
                yield number, text
            elif octave := OCTAVE_VARIABLE.match(text.rstrip()):
                variables += 1
                if variables > 1 or OCTAVE_LIST.search(octave[1]):
                    raise ValueError(f"line {number}: this Octave file is not one full matrix: save -v7 a .mat file")

    def check_no_row_is_missing(self, columns: int) -> None:
        """Refuse a row of empty cells above a row of numbers. It is a gap in a spreadsheet, but NaNs in pandas."""
        empty_row = None
        for number, text in self.lines():
            if _is_empty(text):
                has_cells = text.strip() or (columns > 1 and text == self.delimiter * (columns - 1) + "\n")
                empty_row = empty_row or (number if has_cells else None)
            elif empty_row:
                raise ValueError(
                    f"line {empty_row}: a row of empty cells may be a gap or missing values: "
                    f"delete it, or {MISSING_VALUES_ADVICE}"
                )


def detect(source: Source) -> Dialect:
    """Work out the dialect where the file leaves no doubt, and refuse the file where it does."""
    dialect = _with_delimiter(_from_cell(source, source.part)) if source.part else _below_labels(source)
    return dataclasses.replace(dialect, decimal=source.decimal or _decimal_mark(dialect))


def are_column_numbers(cells: Iterable[object]) -> bool:
    """Whether the cells are spelled 0, 1, 2..., which is how pandas labels columns that have no names."""
    return all(str(cell) == str(index) for index, cell in enumerate(cells))


def start_advice(source: Source) -> str:
    return f"if the numbers start further on, name their first cell, as in {source.path}:A2 or {source.path}:B2"


def _is_empty(line: str) -> bool:
    return not line.strip(PADDING + '"').strip()


def _from_cell(source: Source, name: str) -> Dialect:
    if not (cell := re.fullmatch(r"([A-Z])([1-9][0-9]{0,8})", name.upper())):
        raise ValueError(f"{name!r} is not a cell such as B2")
    return Dialect(source, first_line=int(cell[2]), label_columns=ord(cell[1]) - ord("A"))


def _with_delimiter(dialect: Dialect) -> Dialect:
    """Take the delimiter from the first row. Beside a semicolon or a tab, a comma is part of a number."""
    _, text = next(dialect.filled_lines(), (0, ""))
    text = re.sub(r",\s+", ",", re.sub(r'"[^"]*"', "0", text))
    candidates = ";\t|" if dialect.source.decimal is DecimalMark.COMMA else ";\t|,"
    dialect = dataclasses.replace(dialect, delimiter=next((mark for mark in candidates if mark in text), " "))
    return dataclasses.replace(dialect, delimiter=" ") if _mixes_tabs_and_spaces(dialect) else dialect


def _mixes_tabs_and_spaces(dialect: Dialect) -> bool:
    """Whether spaces separate numbers in a table of tabs. Spaces in labels do not count."""
    if dialect.delimiter != "\t":
        return False
    doubt = None
    for number, text in dialect.cells():
        for cell in map(str.strip, text.split(SEPARATOR)) if " " in text else ():
            if SPACED_THOUSANDS.fullmatch(cell):
                doubt = doubt or f"line {number}: the spaces in {cell!r} may set off thousands or separate cells"
            elif SPACED_NUMBERS.fullmatch(cell):
                return True
    if doubt:
        raise ValueError(f"{doubt}: remove them, or replace them with tabs")
    return False


def _below_labels(source: Source) -> Dialect:
    """Pass over one row that labels every column, and over the labels of the rows."""
    whole = _with_delimiter(Dialect(source))
    if len(top := list(itertools.islice(whole.filled_lines(), 2))) < 2:
        return whole
    (line, first_text), (_, second_text) = top
    first, second = map(whole.split, top)
    below = dataclasses.replace(whole, first_line=line + 1)

    # R's write.table leaves the corner out. A header of one cell shows no delimiter, so the next row must.
    r_table = _with_delimiter(below) if len(first) == 1 else below
    if _is_r_header(first, r_table.split(top[1]), first_text, second_text):
        return dataclasses.replace(r_table, label_columns=1)

    # Above the labels of the rows, pandas and spreadsheets leave an empty corner.
    label_columns = len(list(itertools.takewhile(EMPTY_CORNERS.__contains__, first)))
    labels = first[label_columns:]
    has_index = label_columns > 0 and second[0] != ""
    if all(map(LABEL.match, labels)) or (has_index and are_column_numbers(labels)):
        if len(first) == len(second):
            return dataclasses.replace(below, label_columns=label_columns)
        number, padded = next(each for each in below.lines() if not _is_empty(each[1]))
        if whole.delimiter != " " and len(second) < len(first) <= padded.count(whole.delimiter) + 1:
            raise ValueError(f"line {number}: a cell is empty: {MISSING_VALUES_ADVICE}")

    if are_column_numbers(first) or (QUOTED_WHOLE_NUMBERS.fullmatch(first_text) and '"' not in second_text):
        column = "B" if len(second) > len(first) else "A"  # Between spaces, an empty corner is not a cell.
        raise _ambiguous_labels(source, line, f"{', '.join(first[:4])} may be column labels", f"{column}{line + 1}")
    if first[0] == "1" and QUOTED_ROW_NAME.match(first_text) and QUOTED_ROW_NAME.match(second_text):
        raise _ambiguous_labels(source, line, '"1" may be a row label', f"B{line}")
    return whole


def _is_r_header(header: list[str], row: list[str], header_text: str, row_text: str) -> bool:
    """Whether `header` labels all of `row` but its name. A title can be one word short too, so more proof is needed."""
    if len(header) != len(row) - 1 or not (header_text.startswith('"') or all(map(LABEL.match, header))):
        return False
    # Below a lone V1, the row 1,5 may be one number with a decimal comma.
    default_names = len(header) > 1 and all(name == f"V{index}" for index, name in enumerate(header, start=1))
    return bool(default_names or QUOTED_ROW_NAME.match(row_text) or LABEL.match(row[0]))


def _ambiguous_labels(source: Source, line: int, doubt: str, first_number: str) -> ValueError:
    return ValueError(
        f"line {line}: {doubt}, as pandas and R write them: "
        f"say {source.path}:{first_number} to skip the labels, or {source.path}:A{line} to read them as numbers"
    )


def _decimal_mark(dialect: Dialect) -> DecimalMark:
    """The mark in the first number that can be read in only one way."""
    # Spreadsheets that write a thousand as 1.000 save with semicolons or tabs. A table of tabs with a point in
    # every cell of its first row is the work of a format such as %.3f.
    _, top = next(dialect.cells(), (0, ""))
    all_points = top.count(".") > top.count(SEPARATOR)
    points_may_group = dialect.delimiter == ";" or (dialect.delimiter == "\t" and not all_points)
    doubt = None
    for number, text in dialect.cells():
        if "." not in text and "," not in text:
            continue
        for cell in map(str.strip, text.split(SEPARATOR)):
            marks = re.findall(r"[.,]", cell)
            if EITHER_MARK.fullmatch(cell) and (marks == [","] or points_may_group):
                doubt = doubt or f"line {number}: the mark in {cell!r} may set off decimals or thousands"
            elif marks and marks.count(marks[-1]) == 1:
                return DecimalMark.COMMA if marks[-1] == "," else DecimalMark.POINT
    if doubt:
        raise ValueError(f"{doubt}: pass --decimal point or --decimal comma")
    return DecimalMark.POINT
