"""From a formula's text to its steps, through a whitelist of syntax."""

import ast
import re
import sys
from collections.abc import Sequence

import numpy as np

from feynkac.core.errors import ProblemError, suggestion
from feynkac.files import operations
from feynkac.files.formulas import Formula, Step, error_at
from feynkac.files.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH
from feynkac.files.operations import FUNCTIONS, OPERATORS, Operation

_FOREIGN_CHARACTER = re.compile(r"[^\w .,:+\-*/%^@<>=!()\[\]]", re.ASCII)
_TYPOGRAPHIC_OPERATORS = str.maketrans("\u2212\u2013\u00d7\u00b7", "--**")
_PERCENTAGE = r"(?<![\w.])(?P<number>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)%(?!\d)"
_SOURCE_TOKEN = re.compile(rf"{_PERCENTAGE}|.")
_OPERAND = re.compile(r" ?(?!(and|or|if|else)\b)[\w(\[.]")
_SIGN_OR_NO_OPERAND = re.compile(r" ?([-+*/,)\]]|$)")
_AMBIGUOUS_PERCENT = (
    "'%' could mean percent or modulo; write a percentage as 90% * x or rate / 100, "
    "and a remainder as a % b or a % (-b)"
)
_TOO_DEEP = (
    f"the formula nests more than {MAX_FORMULA_DEPTH} operations; use sum(), or name its parts"
)


def parse(text: str) -> Formula:
    """Translate `text`, or say where it goes wrong."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise ProblemError(
            f"the formula has {len(text):,} characters; the limit is {MAX_FORMULA_LENGTH:,}"
        )
    text = " ".join(text.split()).translate(_TYPOGRAPHIC_OPERATORS)
    if not text:
        raise ProblemError("the formula is empty")
    if foreign := _FOREIGN_CHARACTER.search(text):
        advice = {"&": "; write 'and'", "|": "; write 'or', or abs()"}.get(foreign[0], "")
        raise error_at(text, foreign.start(), f"{foreign[0]!r} cannot be used in a formula{advice}")
    return _Translator(text).formula()


def _convert_to_python(text: str) -> tuple[str, list[int]]:
    """Rewrite powers and percentages. Return the source and each character's index in `text`."""
    source, origins = "", []
    for token in _SOURCE_TOKEN.finditer(text):
        if token["number"]:
            replacement, is_ambiguous = (
                f"({token['number']}/100)",
                _OPERAND.match(text, token.end()),
            )
        else:
            # Python would give ^ the precedence of exclusive or.
            replacement = token[0].replace("^", "**")
            is_ambiguous = token[0] == "%" and _SIGN_OR_NO_OPERAND.match(text, token.end())
        if is_ambiguous:
            raise error_at(text, token.end() - 1, _AMBIGUOUS_PERCENT)
        source += replacement
        origins += [token.start()] * len(replacement)
    return source, [*origins, len(text)]


class _Translator:
    def __init__(self, text: str) -> None:
        self.text = text
        self.source, self.origins = _convert_to_python(text)
        self.steps: list[Step] = []
        self.counts: set[str] = set()
        self.is_matrix = re.search(r"\bj\b", text) is not None

    def formula(self) -> Formula:
        try:
            tree = ast.parse(self.source, mode="eval")
        except SyntaxError as error:
            offset = min(error.offset - 1, len(self.source)) if error.offset else len(self.source)
            reason = error.msg.partition(". Perhaps")[0]
            if reason in {"invalid syntax", "invalid decimal literal"}:
                reason = "an operator or a value is missing or out of place"
            raise self.error(offset, reason) from None
        except RecursionError, MemoryError:
            raise self.error(0, _TOO_DEEP) from None
        self.visit(tree.body, 0)
        return Formula(self.text, tuple(self.steps), frozenset(self.counts))

    def error(self, offset: int, reason: str) -> ProblemError:
        return error_at(self.text, self.origins[offset], reason)

    def emit(self, action: object, offset: int, operands: int = 0) -> None:
        self.steps.append(Step(action, self.origins[offset], operands))

    def visit(self, node: ast.expr, depth: int) -> None:
        at = node.col_offset
        if depth > MAX_FORMULA_DEPTH:
            raise self.error(at, _TOO_DEEP)
        match node:
            case ast.Constant(value=int() | float() as number):
                if number > sys.float_info.max:
                    raise self.error(at, "the number is too large")
                self.emit(np.float64(number), at)
            case ast.Name(id=name):
                self.name(name, at)
            case ast.UnaryOp(op=op, operand=operand):
                self.apply(self.operator(op, at), [operand], at, depth)
            case ast.BinOp(left=left, op=op, right=right):
                at = self.symbol_after(left)
                self.apply(self.operator(op, at), [left, right], at, depth)
            case ast.BoolOp(op=op, values=[first, *others]):
                self.visit(first, depth + 1)
                for other in others:
                    self.visit(other, depth + 1)
                    self.emit(self.operator(op, at), at, 2)
            case ast.Compare():
                self.comparison(node, depth)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                self.apply(operations.WHERE, [test, body, orelse], at, depth)
            case ast.List(elts=[_, *_] as items):
                self.apply(operations.STACK, items, at, depth)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                self.call(name, arguments, at, depth)
            case ast.Subscript():
                self.subscript(node, depth)
            case ast.Attribute() | ast.Call(func=ast.Attribute()):
                raise self.error(at, "names have no dots in a formula: write exp(x), not np.exp(x)")
            case ast.Tuple():
                raise self.error(at, "write a vector as [a, b], and decimals with a point")
            case _:
                raise self.error(at, "this cannot be used in a formula")

    def apply(self, action: Operation, operands: Sequence[ast.expr], at: int, depth: int) -> None:
        for operand in operands:
            self.visit(operand, depth + 1)
        self.emit(action, at, len(operands))

    def operator(self, op: ast.AST, at: int) -> Operation:
        if type(op).__name__ not in OPERATORS:
            raise self.error(at, "this operator cannot be used in a formula")
        return OPERATORS[type(op).__name__]

    def symbol_after(self, node: ast.expr) -> int:
        return len(self.source) - len(self.source[node.end_col_offset :].lstrip(" )"))

    def name(self, name: str, at: int) -> None:
        if name in {"i", "j"}:
            self.emit("d", at)
            self.emit(operations.COORDINATES, at, 1)
            if self.is_matrix:
                self.emit(operations.AS_COLUMN if name == "i" else operations.AS_ROW, at, 1)
        else:
            self.emit(np.float64(np.pi) if name == "pi" else name, at)

    def comparison(self, node: ast.Compare, depth: int) -> None:
        lefts = [node.left, *node.comparators]
        for link, (left, op, right) in enumerate(zip(lefts, node.ops, lefts[1:], strict=False)):
            at = self.symbol_after(left)
            # Middle terms are translated twice, which nested chains would make exponential.
            if len(self.steps) > 3 * MAX_FORMULA_LENGTH:
                raise self.error(at, _TOO_DEEP)
            self.apply(self.operator(op, at), [left, right], at, depth)
            if link:
                self.emit(OPERATORS["And"], at, 2)

    def call(self, name: str, arguments: list[ast.expr], at: int, depth: int) -> None:
        if name not in FUNCTIONS:
            raise self.error(at, f"unknown function {name!r}. {suggestion(name, FUNCTIONS)}")
        function = FUNCTIONS[name]
        extra = len(arguments) - function.operands
        if extra < 0 or (extra and not function.takes_more):
            wanted = f"{function.operands} or more" if function.takes_more else function.operands
            raise self.error(at, f"{name} takes {wanted} argument(s); got {len(arguments)}")
        first = len(self.steps)
        self.apply(function, arguments, at, depth)
        if function.takes_count:
            self.mark_counts(first)

    def subscript(self, node: ast.Subscript, depth: int) -> None:
        at = self.symbol_after(node.value)
        keys = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        self.visit(node.value, depth + 1)
        first = len(self.steps)
        for key in keys:
            if not isinstance(key, ast.Slice):
                self.visit(key, depth + 1)
                continue
            for end in (key.lower, key.upper, key.step):
                if end is None:
                    self.emit(None, at)
                else:
                    self.visit(end, depth + 1)
            self.emit(operations.SLICE, at, 3)
        self.mark_counts(first)
        self.emit(operations.INDEX, at, 1 + len(keys))

    def mark_counts(self, first: int) -> None:
        self.counts.update(s.action for s in self.steps[first:] if isinstance(s.action, str))
