"""The descriptive fields of a SPEC config file, by the syntax of "SPEC CPU 2017 Config Files"."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tilewright.check.site.expressions import Unknown
from tilewright.check.site.preprocessor import Line, Preprocessor, uncommented

_FIELD = re.compile(
    r"[hsf]w_\w+|notes\w*|tester(_name)?|test_sponsor|license_num|prepared_by|company_name"
    r"|(node|interconnect)_\w+_([hsf]w_\w+|count|order|purpose|syslbl|label|notes\w*)|system_(vendor|name|class)"
)
_SETTING = re.compile(r"\s*([\w.%{}-]+)\s*(\+?=)(.*)")
_MARKER = re.compile(r"[\w.,%{}+-]+(=[\w.,%{}+-]*){0,3}:")
_ANY_FIELD = re.compile(r"\b(?:node_\w{1,40}_)?[hs]w_\w{1,40} ?=")
_DEFAULT, _EVERY_SUITE = "default", "fprate,fpspeed,intrate,intspeed"

Value = str | Unknown


def read(path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The fields, their numbered parts joined; and those that cannot be known, each with the cause."""
    source = Preprocessor()
    try:
        found = _parts(source, path)
    except (OSError, ValueError) as error:
        raise type(error)(f"{source.place}: {error}" if source.place else error) from error
    fields, unknown = {}, {}
    for name, parts in found.items():
        is_note = name.startswith("notes")
        try:
            texts = [text for number in sorted(parts) for text in _choose(parts[number], is_note)]
            fields[name] = "\n".join(texts).strip("\n") if is_note else " ".join(" ".join(texts).split())
        except Unknown as cause:
            unknown[name] = str(cause)
    fields = {name: text for name, text in fields.items() if text}
    if not fields and not unknown:
        raise ValueError(f"{path}: it gives no hw_, sw_, tester or notes field a value")
    return fields, unknown


def _parts(source: Preprocessor, path: Path) -> dict[str, dict[int, dict[str, Value]]]:
    """By field, by the number of the part, and by section."""
    found: dict[str, dict[int, dict[str, Value]]] = defaultdict(lambda: defaultdict(dict))
    section, lines = _DEFAULT, source.lines(path)
    for line in lines:
        bare = uncommented(line.text)
        if not bare.startswith("notes") and len(_ANY_FIELD.findall(bare or line.text)) > (1 if bare else 3):
            raise ValueError("many fields share this line, so the file has lost its line breaks: get the original")
        if not bare:
            continue
        if _MARKER.fullmatch(bare) and not _FIELD.fullmatch(bare.partition("=")[0]):
            section = _section(bare, line)
            continue
        if not (setting := _SETTING.fullmatch(line.text)):
            hint = "a directive's % belongs in column 1" if bare[0] == "%" else "not a setting or a section marker"
            raise ValueError(f"{hint}: {bare[:60]!r}")
        key = setting[1]
        with suppress(Unknown):
            key = source.expand(key)
        stem = key.lower().rstrip("0123456789")
        name, number = stem.rstrip("_"), int(key[len(stem) :][-18:] or -1)
        pieces = _continued(line._replace(text=setting[3]), lines, source, name.startswith("notes"))
        if _FIELD.fullmatch(name):
            value, sections = _value(pieces, source, name.startswith("notes")), found[name][number]
            if setting[2] == "+=" and isinstance(value, str):
                before = sections.get(section, "")
                value = before if isinstance(before, Unknown) else source.expand(before) + " " + value
            sections[section] = "" if value == "%undef%" else value
    return found


def _section(marker: str, line: Line) -> str:
    """One name for all spellings of a section."""
    specifiers = [",".join(sorted(each.split(","))) or _DEFAULT for each in marker.removesuffix(":").split("=")]
    while specifiers[1:] and specifiers[-1] == _DEFAULT:
        specifiers.pop()
    return "=".join(specifiers) + (f" (perhaps; {line.place})" if line.doubt else "")


def _continued(first: Line, lines: Iterator[Line], source: Preprocessor, is_note: bool) -> list[Line]:
    """The lines of a value: one, a here-document, or those joined by backslashes. A note has no comments."""
    if opening := re.fullmatch(r"<<\s*(\w+)", uncommented(first.text)):
        pieces = [first._replace(text="")]
        for line in lines:
            if line.text.strip() == opening[1]:
                return pieces
            pieces.append(line)
        source.place = first.place
        raise ValueError(f"no line ends this here-document with {opening[1]}")
    pieces = []
    for line in itertools.chain([first], lines):
        text = line.text.rstrip() if is_note else uncommented(line.text)
        pieces.append(line._replace(text=text.removesuffix("\\").removeprefix(" ")))
        if not (text.endswith("\\") and line.text.endswith("\\")):
            break
    return pieces


def _value(pieces: list[Line], source: Preprocessor, is_note: bool) -> Value:
    text = "\n".join(piece.text for piece in pieces)
    if "\ufffd" in text:
        raise ValueError("the value is not UTF-8: save the file in that encoding")
    try:
        if doubt := next((piece.doubt for piece in pieces if piece.doubt), ""):
            raise Unknown(doubt)
        text = source.expand(text)
        if not is_note and (variable := re.search(r"(?<!\\)\$[\[{(]?[A-Za-z_]\w*[\]})]?", text)):
            raise Unknown(f"{variable[0]} is set only when SPEC's tools run")
    except Unknown as cause:
        return Unknown(f"{pieces[0].place}: {cause}")
    return text if is_note else text.replace("\\$", "$")


def _choose(sections: dict[str, Value], is_note: bool) -> list[str]:
    """No benchmark is being run, so none can choose between sections that differ. Notes are all kept."""
    if _EVERY_SUITE in sections:
        sections.pop(_DEFAULT, None)
    texts = []
    for value in dict.fromkeys(sections.values()):
        if isinstance(value, Unknown):
            raise value
        texts.append(value)
    if not is_note and len({" ".join(text.split()) for text in texts}) > 1:
        raise Unknown(f"it differs between the sections {' and '.join(sections)}")
    return texts if is_note else texts[:1]
