"""The plain part of the Perl in SPEC's conditions: literals, `defined`, arithmetic, comparisons, logic and matches."""

import math
import operator
import re
from collections.abc import Callable
from typing import Protocol

_TOKEN = re.compile(r"""%\{[\w-]+\}|'[^'\\]*'|"[^"\\$@]*"|[=!]~\s*m?/[^/]*/i?|[\w.]+|[=!<>]=|&&|\|\||\S""")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # A leading zero would be octal.
_LEVELS = ("or", "and", "not", "||", "&&", "== != eq ne", "< > <= >=", "+ - .", "* /", "=~ !~", "!")  # loosest first
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_ON_NUMBERS: dict[str, Callable[[float, float], float]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
}
_LONGEST = 200  # in tokens, which bounds the recursion


class Unknown(Exception):
    """Only SPEC's own tools, when they run, could tell."""


class Macros(Protocol):
    def value(self, name: str) -> str | None: ...

    def expand(self, text: str) -> str: ...


def evaluate(text: str, macros: Macros) -> str:
    """Every value is text, as it may be in Perl."""
    tokens: list[str] = _TOKEN.findall(text)[::-1]
    beyond = Unknown(f"`{text[:80]}` needs Perl")

    def take(expected: str | None = None) -> str:
        if not tokens or expected not in (None, tokens[-1]):
            raise beyond
        return tokens.pop()

    def operand() -> str:
        match token := take():
            case "(":
                inner = expression(0)
                take(")")
                return inner
            case "!" | "not":
                return _truth(not is_true(expression(_PRECEDENCE[token])))
            case "defined":
                bracketed = tokens[-1:] == ["("] and take()
                if not (name := take()).startswith("%{"):
                    raise beyond
                if bracketed:
                    take(")")
                return _truth(macros.value(name[2:-1]) is not None)
            case _ if token.startswith("%{"):
                return macros.value(token[2:-1]) or ""
            case _ if len(token) > 1 and token[0] in "'\"":
                return macros.expand(token[1:-1])
            case _ if _NUMBER.fullmatch(token):
                return token
        raise beyond

    def expression(loosest: int) -> str:
        left = operand()
        while tokens:
            symbol = tokens[-1][:2] if tokens[-1][:2] in ("=~", "!~") else tokens[-1]
            if symbol in ("!", "not") or _PRECEDENCE.get(symbol, -1) < loosest:
                break
            token = take()
            if symbol in ("=~", "!~"):
                left = _truth(_matches(left, token) == (symbol == "=~"))
            else:
                left = _apply(symbol, left, expression(_PRECEDENCE[symbol] + 1))
        return left

    if len(tokens) > _LONGEST:
        raise beyond
    result = expression(0)
    if tokens:
        raise beyond
    return result


def is_true(value: str) -> bool:
    return value not in ("", "0")


def _truth(holds: bool) -> str:
    return "1" if holds else ""


def _apply(symbol: str, left: str, right: str) -> str:
    match symbol:
        case "or" | "||":
            return left if is_true(left) else right
        case "and" | "&&":
            return right if is_true(left) else left
        case "eq" | "ne":
            return _truth((left == right) == (symbol == "eq"))
        case ".":
            return left + right
    if not all(_NUMBER.fullmatch(each or "0") for each in (left, right)) or (symbol == "/" and not float(right or 0)):
        raise Unknown(f"`{left[:40]} {symbol} {right[:40]}` is not plain arithmetic")
    result = _ON_NUMBERS[symbol](float(left or 0), float(right or 0))
    if not math.isfinite(result):
        raise Unknown("the arithmetic overflows")
    return _truth(result) if isinstance(result, bool) else f"{result + 0:.15g}"


def _matches(text: str, token: str) -> bool:
    """Only patterns that mean the same to Perl and to Python, and that are too small to take long."""
    pattern, _, flags = token.partition("/")[2].rpartition("/")
    plain = re.fullmatch(r"(?:[\w ^$.|(),=-]|\\[dsw.+-]|\[\^?\w[\w-]*\]|(?<![()])[*+?])+", pattern)
    repeats = len(re.findall(r"[*+?]", pattern))
    if plain and repeats <= 2 and pattern.count("(") <= 3 and max(len(pattern), len(text)) <= 100:
        try:
            if not re.search(r"--|\$\w", pattern):
                return bool(re.search(pattern, text, re.IGNORECASE if flags else 0))
        except re.error:
            pass
    raise Unknown(f"the pattern /{pattern[:80]}/ needs Perl")
