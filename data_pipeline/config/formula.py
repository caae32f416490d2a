"""Reads arithmetic over columns into a tree that holds only numbers, columns, five operators and three functions."""

import ast
import re
from dataclasses import dataclass
from functools import cache

LONGEST = 400
OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
FUNCTIONS = {"min": "minimum", "max": "maximum", "log": "log"}
"""Both give NumPy's name for each."""
# A signal's name may hold a hyphen, so one that has letters on both sides is no minus.
_COLUMN = re.compile(r"(?<![\w.])(?:field:|signal:)?[^\W\d](?:[\w.]|-(?=\w))*+(?!\s*\()")
_ALLOWED = "a formula has columns, numbers, brackets, + - * / **, min(a, b), max(a, b) and log(a)"


@dataclass(frozen=True)
class Operation:
    name: str
    """That of a function of NumPy."""
    operands: tuple["Term", ...]


Term = Operation | str | float
"""A string names a column."""


@cache
def parse_formula(text: str) -> Term:
    """Raises ValueError, with the cause."""
    if len(text) > LONGEST:
        raise ValueError(f"a formula may have {LONGEST} characters; give parts of it names of their own")
    if foreign := re.search(r"[^\w\s.,:()*/+-]", text):
        raise ValueError(f"'{foreign[0]}' has no meaning in '{text}': {_ALLOWED}")
    columns: dict[str, str] = {}

    def stand_in(column: re.Match[str]) -> str:
        columns[name := f"_{len(columns)}"] = column[0]
        return name

    try:
        term = _term(ast.parse(_COLUMN.sub(stand_in, " ".join(text.split())), mode="eval").body, columns)
    except (SyntaxError, OverflowError):
        raise ValueError(f"cannot read '{text}': {_ALLOWED}") from None
    if not columns:
        raise ValueError(f"'{text}' names no column")
    return term


def columns_in(term: Term) -> list[str]:
    if isinstance(term, Operation):
        return list(dict.fromkeys(column for operand in term.operands for column in columns_in(operand)))
    return [term] if isinstance(term, str) else []


def _term(node: ast.expr, columns: dict[str, str]) -> Term:
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.Name(name) if name in columns:
            return columns[name]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return Operation("negative" if isinstance(sign, ast.USub) else "positive", (_term(operand, columns),))
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            return Operation(OPERATORS[type(operator)], (_term(left, columns), _term(right, columns)))
        case ast.Call(ast.Name("log"), [operand], []):
            return Operation(FUNCTIONS["log"], (_term(operand, columns),))
        case ast.Call(ast.Name("min" | "max" as name), [first, *others], []) if others:
            term = _term(first, columns)
            for other in others:
                term = Operation(FUNCTIONS[name], (term, _term(other, columns)))
            return term
    raise SyntaxError
