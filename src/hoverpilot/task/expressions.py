"""The compiler for expressions: arithmetic over named features.

An expression is compiled to a list of operations on table rows, and is never executed as Python.

Reward searches quote these error messages in prompts, and find stored replies by a hash of the
prompt. Rewording a message therefore invalidates those replies.
"""

import ast
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import partial, reduce
from typing import NamedTuple

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.task.rows import FIRST_REGISTER_ROW, Feature, Memory

MAX_LENGTH = 400
MAX_DEPTH = 20
MAX_EXPONENT = 8
MAX_CONSTANT = 1e6
MAX_QUOTED_LENGTH = 80


class Opcode(IntEnum):
    """The operations of a `Program`. Those in `FUNCTIONS` have the function's name."""

    constant = 0
    add = auto()
    subtract = auto()
    multiply = auto()
    divide = auto()
    power = auto()
    less = auto()
    min = auto()
    max = auto()
    abs = auto()
    sqrt = auto()
    soft = auto()
    exp = auto()
    log = auto()
    tanh = auto()
    sin = auto()
    cos = auto()
    latch = auto()  # row `right` stores the first nonzero value of row `left`
    terminate = auto()  # with code `constant` where row `left` > 0; `right` is 1 for a failure


class Operation(NamedTuple):
    """One instruction. `left` and `right` are the row indices of its operands."""

    opcode: Opcode
    left: int
    right: int
    constant: float


FUNCTIONS = {
    "abs": "abs(x)",
    "sqrt": "sqrt(x)",
    "soft": "soft(x)",  # |x| / (1 + |x|): steep near 0 and never above 1
    "exp": "exp(x)",
    "log": "log(x)",
    "tanh": "tanh(x)",
    "sin": "sin(radians)",
    "cos": "cos(radians)",
    "min": "min(a, b)",
    "max": "max(a, b)",
    "clip": "clip(x, low, high)",
}
"""The signature of each function that an expression can call."""
_BINARY_OPCODES: dict[type[ast.operator], Opcode] = {
    ast.Add: Opcode.add,
    ast.Sub: Opcode.subtract,
    ast.Mult: Opcode.multiply,
    ast.Div: Opcode.divide,
}
_GRAMMAR_HINT = (
    f"use only features, numbers, pi, + - * / ** < <= > >= and or not, {', '.join(FUNCTIONS)}"
)
# Checked before parsing, because Python's parser would silently drop everything after a "#".
_INVALID_CHARACTER = re.compile(r"[^a-z0-9_.,+\-*/<>=() ]")


class _ExpressionError(Exception):
    """An expression is invalid. The message is the reason."""


@dataclass
class Program:
    """A list of operations. Operation k writes row `FIRST_REGISTER_ROW + k` from earlier rows."""

    defined: Mapping[str, str] = field(default_factory=dict)
    """Expressions by name, which other expressions can refer to."""
    stages: Mapping[str, str] = field(default_factory=dict)
    """Conditions by name. NAME is 1 once its condition has been true; NAME_s is the time since."""
    terminations: Mapping[str, range] = field(default_factory=dict)
    """Termination codes by name. NAME is 1 on a step that has one of its codes. A name that
    `get_names` also returns keeps that meaning."""
    operations: list[Operation] = field(default_factory=list)
    _row_by_operation: dict[Operation, int] = field(default_factory=dict)
    _row_by_name: dict[str, int | None] = field(default_factory=dict)
    """None marks a name that is being compiled, to detect circular definitions."""

    def emit(self, opcode: Opcode, left: int = 0, right: int = 0, constant: float = 0.0) -> int:
        """Append an operation unless an identical one exists, and return its result row."""
        operation = Operation(opcode, left, right, constant)
        if operation not in self._row_by_operation:
            self._row_by_operation[operation] = FIRST_REGISTER_ROW + len(self.operations)
            self.operations.append(operation)
        return self._row_by_operation[operation]

    def emit_constant(self, value: float) -> int:
        """Return the index of a row that is filled with `value`."""
        return self.emit(Opcode.constant, constant=value)

    def add_expression(self, text: str) -> int:
        """Compile `text`, and return its result row. Raise `HoverpilotError` if it is invalid."""
        try:
            return _compile_node(_parse_expression(text), self, depth=1)
        except _ExpressionError as error:
            reason = str(error)
        except SyntaxError, ValueError, MemoryError, RecursionError:
            reason = "it is not valid arithmetic"
        raise HoverpilotError(f"Cannot use the expression {text[:MAX_QUOTED_LENGTH]!a}: {reason}")

    def get_names(self) -> list[str]:
        """Return the names of the features, beginning with those of `Feature`."""
        stage_timers = (f"{stage}_s" for stage in self.stages)
        return [*Feature.__members__, *self.defined, *self.stages, *stage_timers]

    def resolve_name(self, name: str) -> int:
        """Return the row of `name`, and compile its definition on first use."""
        if name in Feature.__members__:
            return int(Feature[name])
        if name not in self.get_names():
            if name in self.terminations:
                return self._compile_termination_flag(self.terminations[name])
            hint = suggest_nearest(name, {*self.get_names(), *self.terminations})
            raise _ExpressionError(f"there is no feature {name!r}; {hint}")
        if name not in self._row_by_name:
            self._row_by_name[name] = None
            if name in self.defined:
                self._row_by_name[name] = self.add_expression(self.defined[name])
            else:
                self._row_by_name[name] = self._compile_stage(name)
        row = self._row_by_name[name]
        if row is None:
            raise _ExpressionError(f"{name!r} depends on itself; write it from other features")
        return row

    def _compile_termination_flag(self, codes: range) -> int:
        """Return a row that is 1 where the step's termination code is in `codes`, else 0."""
        is_above_start = self.emit(Opcode.less, self.emit_constant(codes.start - 1), Memory.ending)
        is_below_stop = self.emit(Opcode.less, Memory.ending, self.emit_constant(codes.stop))
        return self.emit(Opcode.multiply, is_above_start, is_below_stop)

    def _compile_stage(self, name: str) -> int:
        """Return the row of a stage's flag or, if `name` adds the suffix _s, of its timer."""
        stage = name if name in self.stages else name.removesuffix("_s")
        zero = self.add_expression("0")
        timestamp = self.add_expression("time_s + 1")  # never 0, which means "not reached"
        is_true = self.emit(Opcode.less, zero, self.add_expression(self.stages[stage]))
        timestamp_if_true = self.emit(Opcode.multiply, is_true, timestamp)
        memory_row = Memory.stages + list(self.stages).index(stage)
        first_timestamp = self.emit(Opcode.latch, timestamp_if_true, memory_row)
        is_reached = self.emit(Opcode.less, zero, first_timestamp)
        if name == stage:
            return is_reached
        elapsed = self.emit(Opcode.subtract, timestamp, first_timestamp)
        return self.emit(Opcode.multiply, is_reached, elapsed)


def _parse_expression(text: str) -> ast.expr:
    """Return the syntax tree of `text`, ignoring letter case and line breaks."""
    if len(text) > MAX_LENGTH:
        raise _ExpressionError(f"it is over {MAX_LENGTH} characters; split it into terms")
    normalized = " ".join(text.lower().split())
    if not normalized:
        raise _ExpressionError('it is empty; write one such as "abs(radial_m)", or remove it')
    if match := _INVALID_CHARACTER.search(normalized):
        raise _ExpressionError(f"{match[0]!a} is not allowed; {_GRAMMAR_HINT}")
    return ast.parse(normalized, mode="eval").body


def _compile_node(node: ast.expr, program: Program, depth: int) -> int:
    """Append the operations of `node`, which is nested `depth` deep, and return its result row."""
    if depth > MAX_DEPTH:
        raise _ExpressionError(f"it nests more than {MAX_DEPTH} deep; split it into terms")

    def compile_child(child: ast.expr) -> int:
        return _compile_node(child, program, depth + 1)

    def compile_boolean(child: ast.expr) -> int:
        return program.emit(Opcode.less, program.emit_constant(0.0), compile_child(child))

    constant = _parse_constant(node)
    if constant is not None:
        return program.emit_constant(constant)
    match node:
        case ast.Name(name):
            return program.resolve_name(name)
        case ast.UnaryOp(ast.USub(), operand):
            return program.emit(Opcode.subtract, program.emit_constant(0.0), compile_child(operand))
        case ast.UnaryOp(ast.UAdd(), operand):
            return compile_child(operand)
        case ast.UnaryOp(ast.Not(), operand):
            one = program.emit_constant(1.0)
            return program.emit(Opcode.subtract, one, compile_boolean(operand))
        case ast.BoolOp(connective, operands):
            opcode = Opcode.min if isinstance(connective, ast.And) else Opcode.max
            return reduce(partial(program.emit, opcode), map(compile_boolean, operands))
        case ast.BinOp(left, ast.Pow(), right):
            if _compute_max_exponent(node) > MAX_EXPONENT:
                raise _ExpressionError(f"a power must be a plain number up to {MAX_EXPONENT}")
            base = compile_child(left)
            if _parse_constant(right) == 2:
                return program.emit(Opcode.multiply, base, base)
            return program.emit(Opcode.power, base, compile_child(right))
        case ast.BinOp(_, ast.Div(), right) if _parse_constant(right) == 0:
            raise _ExpressionError("it divides by zero")
        case ast.BinOp(left, operator, right) if type(operator) in _BINARY_OPCODES:
            opcode = _BINARY_OPCODES[type(operator)]
            return program.emit(opcode, compile_child(left), compile_child(right))
        case ast.Compare(left, [ast.Lt()], [right]) | ast.Compare(right, [ast.Gt()], [left]):
            return program.emit(Opcode.less, compile_child(left), compile_child(right))
        case ast.Compare(left, [ast.GtE()], [right]) | ast.Compare(right, [ast.LtE()], [left]):
            is_less = program.emit(Opcode.less, compile_child(left), compile_child(right))
            return program.emit(Opcode.subtract, program.emit_constant(1.0), is_less)
        case ast.Compare(_, [_, _, *_]):
            raise _ExpressionError("write a < b < c as (a < b) * (b < c)")
        case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
            if len(arguments) != FUNCTIONS[name].count(",") + 1:
                raise _ExpressionError(f"write {FUNCTIONS[name]}")
            argument_rows = [compile_child(argument) for argument in arguments]
            if name == "clip":
                value, low, high = argument_rows
                return program.emit(Opcode.min, program.emit(Opcode.max, value, low), high)
            return program.emit(Opcode[name], *argument_rows)
    raise _ExpressionError(_GRAMMAR_HINT)


def _compute_max_exponent(node: ast.expr) -> float:
    """Return the largest single or combined exponent in nested powers; inf if one is variable."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)):
        return 1.0
    outer = _parse_constant(node.right)
    inner = _compute_max_exponent(node.left)
    return math.inf if outer is None else max(inner, abs(outer), abs(outer) * inner)


def _parse_constant(node: ast.expr) -> float | None:
    """Return the value of a numeric literal, a negated literal or pi; None for any other node."""
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant() as operand):
            magnitude = _parse_constant(operand)
            return None if magnitude is None else -magnitude
        case ast.Name("pi"):
            return math.pi
        case ast.Constant(int() | float() as value):
            if abs(value) > MAX_CONSTANT:
                raise _ExpressionError(f"numbers must be at most {MAX_CONSTANT:g}")
            return float(value)
    return None
