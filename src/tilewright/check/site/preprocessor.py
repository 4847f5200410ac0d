"""SPEC's preprocessor: macros, conditionals and includes, as `runcpu` would see them with no `--define`.

What hangs on the environment or on Perl is followed down every branch, and carries the cause of the doubt.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tilewright.check.site.expressions import Unknown, evaluate, is_true
from tilewright.machine import storage

MOST_CHARACTERS = 10_000_000  # read or expanded; a line or a macro counts for at least 50
DEEPEST = 20  # of includes, and of macros in macros
_MACRO = re.compile(r"%\{([\w-]+)\}")
_SET_AT_RUN_TIME = re.compile(r"ENV_.*|endian|hostname|run(cpu|spec|accel|hpc)|(\w+_)?config_?(file|nesting_level)")
_CALL = re.compile(r"`|\b(substr|r?index|length|[lu]c(first)?|int|abs|sqrt|log|exp|hex|sprintf|join|system|qx)\s*\(")


class Line(NamedTuple):
    place: str
    text: str
    doubt: str  # why it may not count, if it may not


@dataclass
class _Conditional:
    place: str
    active: bool = False
    settled: bool = False  # whether a branch has surely been taken
    doubt: str = ""
    in_else: bool = False


def uncommented(text: str) -> str:
    return re.split(r"(?<!\\)#", text, maxsplit=1)[0].replace("\\#", "#").strip()


class Preprocessor:
    def __init__(self) -> None:
        self._macros: dict[str, str | Unknown] = {}
        self._files: list[Path] = []
        self._depth = self._spent = 0
        self.place = ""  # the file and line that it has reached

    def lines(self, path: Path, doubt: str = "") -> Iterator[Line]:
        """Those that may count, without the directives. Their macros are left for `expand`."""
        texts = self._read(path)
        self._files.append(path.resolve())
        nest = [_Conditional("", active=True, doubt=doubt)]
        for number, text in enumerate(texts, 1):
            self.place = f"{path}, line {number}"
            self._spend(text)
            if text.strip() in ("__HASH__", "__MD5__"):
                break
            if directive := re.match(r"%\s*([a-z]+)\b(.*)", text):
                self._obey(directive[1], uncommented(directive[2]), nest)
            elif nest[-1].active and (include := re.match(r"\s*include\s*:(.*)", text)):
                yield from self.lines(path.parent / self._file_name(include[1]), nest[-1].doubt)
            elif nest[-1].active:
                yield Line(self.place, text, nest[-1].doubt)
        if nest[1:]:
            self.place = nest[-1].place
            raise ValueError("this %if has no %endif")
        self._files.pop()

    def value(self, name: str) -> str | None:
        """As a condition sees it: None if it is not defined, and 1 if it is defined as nothing."""
        return "1" if self._macros.get(name) == "" else self._text(name)

    def expand(self, text: str) -> str:
        def replace(found: re.Match[str]) -> str:
            if (value := self._text(found[1])) is None:
                raise Unknown(f"the file does not define {found[0]}")
            self._spend(value)
            return value

        for _ in range(DEEPEST):
            self._spend(text)
            text, count = _MACRO.subn(replace, text)
            if not count:
                return text
        raise ValueError(f"macros are nested more than {DEEPEST} deep")

    def _text(self, name: str) -> str | None:
        body = self._macros.get(name)
        if isinstance(body, Unknown):
            raise Unknown(*body.args)
        if body is None:
            if _SET_AT_RUN_TIME.fullmatch(name):
                raise Unknown(f"%{{{name}}} is set only when SPEC's tools run")
            return None
        self._depth += 1
        try:
            if self._depth > DEEPEST:
                raise ValueError(f"%{{{name}}} is defined by itself, or macros are nested more than {DEEPEST} deep")
            return self._worked_out(self.expand(body))
        except RecursionError:
            raise ValueError(f"%{{{name}}} is nested too deep") from None
        finally:
            self._depth -= 1

    def _worked_out(self, body: str) -> str:
        """SPEC takes a macro's body as an expression if it is one, and otherwise as text."""
        try:
            return evaluate(body, self)
        except Unknown:
            is_arithmetic = re.fullmatch(r"[\d\s().*/%+?:<>=!-]+", body) and re.search(r"[*/%+?]", body)
            if _CALL.search(body) or is_arithmetic or body.startswith(("'", '"')):
                raise
            return body

    def _obey(self, word: str, rest: str, nest: list[_Conditional]) -> None:
        if word in ("if", "ifdef", "ifndef"):
            nest.append(_Conditional(self.place, settled=not nest[-1].active, doubt=nest[-1].doubt))
            name = rest if rest.startswith(("%", "(")) else f"%{{{rest}}}"
            self._branch(nest[-1], {"if": rest, "ifdef": f"defined {name}", "ifndef": f"!defined {name}"}[word])
        elif word in ("elif", "else", "endif"):
            if not nest[1:] or (nest[-1].in_else and word != "endif"):
                raise ValueError(f"this %{word} has no %if")
            if word == "endif":
                nest.pop()
            else:
                nest[-1].in_else = word == "else"
                self._branch(nest[-1], rest if word == "elif" else "1")
        elif nest[-1].active:
            self._command(word, rest, nest[-1].doubt)

    def _branch(self, conditional: _Conditional, condition: str) -> None:
        conditional.active = not conditional.settled
        if conditional.active:
            try:
                conditional.active = conditional.settled = is_true(evaluate(condition, self))
            except Unknown as cause:
                conditional.doubt = f"it depends on {self.place}, where {cause}"[:500]

    def _command(self, word: str, rest: str, doubt: str) -> None:
        if word in ("define", "undef"):
            if not (named := re.fullmatch(r"(?:%\{)?([\w-]+)\}?(?:\s+(.*))?", rest)):
                raise ValueError(f"%{word} needs the name of a macro")
            if doubt:
                self._macros[named[1]] = Unknown(doubt)
            elif word == "define":
                self._macros[named[1]] = named[2] or ""
            else:
                self._macros.pop(named[1], None)
        elif word == "error" and not doubt:
            with suppress(Unknown):
                rest = self.expand(rest)
            raise ValueError(f"the file stops with %error {rest} (put any macro that it needs in a %define)")
        elif word not in ("error", "warning", "info", "dumpmacros"):
            raise ValueError(f"%{word} is not a directive")

    def _file_name(self, text: str) -> str:
        try:
            return self.expand(uncommented(text))
        except Unknown as cause:
            raise ValueError(f"cannot tell which file to include, since {cause}") from None

    def _read(self, path: Path) -> list[str]:
        with storage.naming(path):
            if path.exists() and not path.is_file():
                raise OSError("not a regular file")
            # A comment may be in any encoding. A field that is not UTF-8 is refused when it is read.
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MOST_CHARACTERS + 1)
            if "\0" in text:
                raise ValueError("not UTF-8 text")
            if path.resolve() in self._files:
                raise ValueError("the file includes itself")
            if len(self._files) > DEEPEST:
                raise ValueError(f"includes are nested more than {DEEPEST} deep")
            self._spend(text)
        return text.split("\n")

    def _spend(self, text: str) -> None:
        self._spent += max(len(text), 50)
        if self._spent > MOST_CHARACTERS:
            raise ValueError(f"with its macros and includes, the file exceeds {MOST_CHARACTERS:,} characters")
