"""How a table of text is laid out and spelled, and its rows in one plain spelling: 1234.5|-2|3+4j."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator

from tilewright.suite.files import numerals
from tilewright.suite.files.numerals import Line
from tilewright.suite.files.stored import DecimalMark, Source

SEPARATOR = "|"
PADDING = " \t\n,;\N{NO-BREAK SPACE}"  # spreadsheets pad rows with empty cells, and tables with empty rows

COMMENT = re.compile(r" *[#%]([ a-z]|$)|sep=")  # #N/A and #DIV/0! are cells; "sep=;" is a note to Excel
OCTAVE_VARIABLE = re.compile(r"# type: ([a-z_ ]*(matrix|scalar|range))$")
OCTAVE_LIST = re.compile("sparse|diagonal|permutation|range")  # which are not saved row by row
LABEL = re.compile(r"(?!(na|n/a|nan|null|none|inf|infinity|true|false)[ij]?\b)[^\W\d]", re.IGNORECASE)
GROUPED = re.compile(r"(?<![^| +-])[1-9][0-9]{0,2}([,\xa0\u202f][0-9]{3})+(?![^|. ])")
EITHER_MARK = re.compile(r"[+\u2212-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # a thousand, or one?
IMAGINARY_UNIT = re.compile(r"i(?:(?<=[0-9.]i)|(?<=NaNi|Infi))\b")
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
        for number, text in self.lines():
            if '"' in text:
                try:
                    text = SEPARATOR.join(next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True)))
                except csv.Error as error:
                    raise ValueError(f"line {number}: unmatched quote") from error
                text = text.rstrip(SEPARATOR)
            elif self.delimiter == " ":
                text = SEPARATOR.join(text.split())
            else:
                text = text.replace(self.delimiter, SEPARATOR)
            if self.label_columns:
                text = "".join(text.split(SEPARATOR, self.label_columns)[self.label_columns :])
            if text:
                yield number, text

    def lines(self) -> Iterator[Line]:
        variables = 0
        for number, text in itertools.islice(numerals.lines(self.source.path), self.first_line - 1, None):
            if (text := text.rstrip(PADDING)) and not COMMENT.match(text):
                yield number, text
            elif octave := OCTAVE_VARIABLE.match(text):
                variables += 1
                if variables > 1 or OCTAVE_LIST.search(octave[1]):
                    raise ValueError(f"line {number}: this Octave file is not one full matrix: save -v7 a .mat file")


def detect(source: Source) -> Dialect:
    """Work out the dialect where the file leaves no doubt, and refuse the file where it does."""
    dialect = _with_delimiter(_from_cell(source, source.part)) if source.part else _below_labels(source)
    return dataclasses.replace(dialect, decimal=source.decimal or _decimal_mark(dialect))


def start_advice(source: Source) -> str:
    return f"if the numbers start further on, name their first cell, as in {source.path}:A2 or {source.path}:B2"


def _from_cell(source: Source, name: str) -> Dialect:
    if not (cell := re.fullmatch(r"([A-Z])([1-9][0-9]{0,8})", name.upper())):
        raise ValueError(f"{name!r} is not a cell such as B2")
    return Dialect(source, first_line=int(cell[2]), label_columns=ord(cell[1]) - ord("A"))


def _with_delimiter(dialect: Dialect) -> Dialect:
    """Take the delimiter from the first row. Beside a semicolon or a tab, a comma is part of a number."""
    _, text = next(dialect.lines(), (0, ""))
    text = re.sub(r",\s+", ",", re.sub(r'"[^"]*"', "0", text))
    candidates = ";\t|" if dialect.source.decimal is DecimalMark.COMMA else ";\t|,"
    return dataclasses.replace(dialect, delimiter=next((mark for mark in candidates if mark in text), " "))


def _below_labels(source: Source) -> Dialect:
    """Pass over one row that names every column. An empty corner above the first column makes that labels too."""
    whole = _with_delimiter(Dialect(source))
    rows = itertools.islice(whole.cells(), 2)
    top = [(number, [cell.strip() for cell in text.split(SEPARATOR)]) for number, text in rows]
    if len(top) < 2 or len(top[0][1]) != len(top[1][1]):
        return whole
    (line, first), (_, second) = top
    label_columns = int(first[0] == "")
    if all(map(LABEL.match, first[label_columns:])):
        return dataclasses.replace(whole, first_line=line + 1, label_columns=label_columns)
    if len(first) > 2 and first == list(map(str, range(len(first)))) and all("." in cell for cell in second):
        raise ValueError(
            f"line {line}: 0, 1, 2... may be column labels, as pandas writes them: "
            f"name the first cell of numbers, as in {source.path}:A{line} or {source.path}:A{line + 1}"
        )
    return whole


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
