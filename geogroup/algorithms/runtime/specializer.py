"""Specialise a kernel's Python source to its argument types, so that it is interpreted faster.

Kernels are written for a compiler: they call many small functions, loop over axes, and index NumPy
arrays one element at a time. CPython is slow at all three. This partial evaluator inlines the
calls, unrolls the loops over tuples, removes the ``is None`` branches, and accesses arrays as in
``array_access``, which makes a kernel about ten times as fast. It keeps the order of all
floating-point operations, so the results equal those of the compiled code.

Reference: Jones, Gomard and Sestoft (1993), "Partial evaluation and automatic program generation".
"""

import ast
import builtins
import functools
import itertools
import linecache
import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from geogroup.algorithms.runtime.array_access import ArrayAccess, convert_input

# What is known of an expression: a ``str`` is the source that evaluates it at run time, a tuple or
# named tuple has one ``Value`` per element, and any other object is a constant.
type Value = Any
# Lines of source. A nested list is indented.
type Block = list[str | Block]
type _Substitutes = Mapping[Any, Callable[..., Value]]

_MAX_UNROLLED_ITERATIONS = 4

# NumPy is slow on scalars, and ``math`` raises outside its domain. x - x is 0 if x is finite.
_SCALAR_FUNCTIONS: dict[Any, str] = {
    math.sqrt: "(math.sqrt({x}) if {x} >= 0 else math.nan)",
    np.sqrt: "(math.sqrt({x}) if {x} >= 0 else math.nan)",
    np.sin: "(math.sin({x}) if {x} - {x} == 0 else math.nan)",
    np.cos: "(math.cos({x}) if {x} - {x} == 0 else math.nan)",
    np.floor: "({x} // 1 if {x} - {x} == 0 else {x})",
    np.radians: "math.radians({x})",
}

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.USub: "-",
    ast.Invert: "~",
}


def specialize(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    inline_functions: Container[Any],
    substitutes: _Substitutes,
) -> Callable[..., Any]:
    """Return a faster equivalent of ``function``, for arguments of the same types as ``args``.

    Its first argument is the length up to which it copies an input array to a list. Calls of
    ``inline_functions`` are expanded, and a call of a key of ``substitutes`` is replaced by what
    its value returns. Raise NotImplementedError for syntax that kernels may not use.
    """
    specializer = _Specializer(inline_functions, substitutes)
    parameters = specializer.unpack_argument("args", args)
    specializer.emit(f"return {specializer.render(specializer.expand_call(function, parameters))}")
    body = "\n".join(_format_block(specializer.block, " "))
    prologue = "\n ".join(specializer.arrays.generate_prologue(body))
    source = f"def run_kernel(max_list_size, *args):\n {prologue}\n{body}"
    exec(compile(source, f"<specialized {function.__name__}>", "exec"), specializer.namespace)
    return specializer.namespace["run_kernel"]


@dataclass
class _Frame:
    """One expansion of a function."""

    global_values: dict[str, Any]
    assignment_counts: Counter[str]
    local_values: dict[str, Value] = field(default_factory=dict)
    has_returned: bool = False  # unconditionally, so the remaining statements are unreachable
    return_value: Value = None
    branch_depth: int = 0
    loop_depth: int = 0
    early_return_count: int = 0
    return_flag: str = ""  # the variable that tells enclosing loops to exit
    needs_return_flag: bool = False


class _Specializer:
    """Emits the specialised source. ``visit_`` methods are named after the classes of ``ast``."""

    def __init__(self, inline_functions: Container[Any], substitutes: _Substitutes):
        self.block: Block = []
        self.namespace: dict[str, Any] = {"math": math, "np": np, "convert_input": convert_input}
        self.arrays = ArrayAccess()
        self._inline_functions = inline_functions
        self._substitutes = substitutes
        self._name_indices = itertools.count()
        self._frame = _Frame({}, Counter())

    def emit(self, *lines: str | Block) -> None:
        self.block.extend(lines)

    def render(self, value: Value) -> str:
        """Return the source of an expression that evaluates to ``value``."""
        if isinstance(value, str):
            return value
        if isinstance(value, tuple):
            return f"({''.join(f'{self.render(item)}, ' for item in value)})"
        if value is None or type(value) in (bool, int) or (type(value) is float and value * 0 == 0):
            return f"({value!r})"
        name = f"constant_{id(value)}"
        self.namespace[name] = value
        return name

    def unpack_argument(self, source: str, example: Any) -> Value:
        """Emit the conversion of an argument like ``example`` to variables of built-in types."""
        if isinstance(example, tuple):
            items = [self.unpack_argument(f"{source}[{i}]", item) for i, item in enumerate(example)]
            return _rebuild_tuple(example, items)
        if example is None:
            return None
        if isinstance(example, np.ndarray) and example.dtype != np.float32:
            variable = self._create_name()
            self.arrays.add_array(variable, source, example.ndim)
            return variable
        for scalar_types in ((bool, np.bool), (int, np.int64), (float, np.float64)):
            if type(example) in scalar_types:
                source = f"{scalar_types[0].__name__}({source})"
        return self._store(source)

    def expand_call(self, function: Callable[..., Any], arguments: Sequence[Value]) -> Value:
        """Emit the body of ``function``, and return its result."""
        definition = _parse_function(function)
        frame = _Frame(function.__globals__, _count_assignments(definition))
        for parameter, value in zip(definition.args.args, arguments, strict=True):
            is_reassigned = parameter.arg in frame.assignment_counts
            stored_value = self._store(value) if is_reassigned else self._evaluate_once(value)
            frame.local_values[parameter.arg] = stored_value
        frame.return_flag = self._create_name()

        caller_frame, self._frame = self._frame, frame
        with self._capture_block() as body:
            self._emit_statements(definition.body)
        self._frame = caller_frame
        if frame.needs_return_flag:
            self.emit(f"{frame.return_flag} = False")
        if frame.early_return_count:  # Python has no goto, so a return breaks out of this loop
            self.emit("while True:", [*body, "break"])
        else:
            self.emit(*body)
        return frame.return_value

    # Variables

    def _create_name(self) -> str:
        return f"v{next(self._name_indices)}"

    def _allocate_variables(self, value: Value) -> Value:
        """Return new variables with the structure of ``value``."""
        if isinstance(value, tuple):
            return _rebuild_tuple(value, [self._allocate_variables(item) for item in value])
        return None if value is None else self._create_name()

    def _emit_copy(self, variables: Value, value: Value) -> None:
        """Emit the assignment of ``value`` to ``variables``, on which it must not depend."""
        if isinstance(variables, tuple) and isinstance(value, tuple):
            for variable, item in zip(variables, value, strict=True):
                self._emit_copy(variable, item)
        elif variables is not None or value is not None:
            self.emit(f"{self.render(variables)} = {self.render(value)}")

    def _store(self, value: Value) -> Value:
        """Copy ``value`` to new variables, and return them."""
        variables = self._allocate_variables(value)
        self._emit_copy(variables, value)
        return variables

    def _store_scalars(self, value: Value) -> Value:
        """Copy ``value`` to new variables, except for arguments' arrays, which never change."""
        if isinstance(value, tuple):
            return _rebuild_tuple(value, [self._store_scalars(item) for item in value])
        return value if value in self.arrays else self._store(value)

    def _evaluate_once(self, value: Value) -> Value:
        """Return ``value`` as variables and constants, which later stores to arrays leave alone."""
        if isinstance(value, tuple):
            return _rebuild_tuple(value, [self._evaluate_once(item) for item in value])
        return self._store(value) if isinstance(value, str) and not value.isidentifier() else value

    @contextmanager
    def _capture_block(self) -> Iterator[Block]:
        """Redirect the emitted lines to a new block."""
        outer_block, self.block = self.block, []
        yield self.block
        self.block = outer_block

    # Expressions

    def _visit(self, node: ast.AST) -> Value:
        visitor = getattr(self, f"_visit_{type(node).__name__}", None)
        if visitor is None:
            raise NotImplementedError(f"A kernel cannot contain `{ast.unparse(node)}`.")
        return visitor(node)

    def _visit_operands(self, nodes: Sequence[ast.expr]) -> list[Value]:
        """Return the values of ``nodes``, which are evaluated from left to right."""
        values: list[Value] = []
        for node in nodes:
            with self._capture_block() as statements:
                value = self._visit(node)
            if statements:  # they can write to arrays that the earlier operands read
                values = [self._evaluate_once(earlier_value) for earlier_value in values]
                self.emit(*statements)
            values.append(value)
        return values

    def _visit_Constant(self, node: ast.Constant) -> Value:
        return repr(node.value) if isinstance(node.value, str) else node.value

    def _visit_Name(self, node: ast.Name) -> Value:
        frame = self._frame
        if node.id in frame.local_values or node.id in frame.assignment_counts:
            return frame.local_values.setdefault(node.id, self._create_name())
        if node.id in frame.global_values:
            return frame.global_values[node.id]
        return getattr(builtins, node.id)

    def _visit_Tuple(self, node: ast.Tuple) -> Value:
        return tuple(self._visit_operands(node.elts))

    def _visit_Attribute(self, node: ast.Attribute) -> Value:
        value = self._visit(node.value)
        if value in self.arrays and node.attr == "shape":
            value = self.arrays.get_ndarray(value)
        return f"{value}.{node.attr}" if isinstance(value, str) else getattr(value, node.attr)

    def _visit_Slice(self, node: ast.Slice) -> Value:
        bounds = [bound or ast.Constant(None) for bound in (node.lower, node.upper, node.step)]
        return f"slice{self.render(tuple(self._visit_operands(bounds)))}"

    def _visit_Subscript(self, node: ast.Subscript) -> Value:
        container, index = self._visit_operands([node.value, node.slice])
        if isinstance(container, tuple) and isinstance(index, int):
            return container[index]
        is_store = isinstance(node.ctx, ast.Store)
        if isinstance(node.slice, ast.Slice):  # a memoryview cannot fill a slice with a scalar
            container = f"np.asarray({container})" if is_store else container
        elif container in self.arrays:
            container, index = self.arrays.select_view(container, index, is_store)
        return f"{self.render(container)}[{self.render(index)}]"

    def _visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        operand = self._visit(node.operand)
        return self._fold(f"({_OPERATORS[type(node.op)]} {self.render(operand)})", [operand])

    def _visit_BinOp(self, node: ast.BinOp) -> Value:
        return self._apply_operator(node.op, *self._visit_operands([node.left, node.right]))

    def _apply_operator(self, operator: ast.operator, left: Value, right: Value) -> Value:
        """Return the binary operation. Where Python floats would raise, it follows IEEE 754."""
        left_source, right_source = self.render(left), self.render(right)
        if isinstance(operator, ast.Pow) and right == 2:
            name = self._create_name()
            return f"(({name} := {left_source}) * {name})"
        if isinstance(operator, ast.Pow) and isinstance(right, str):
            left_source = f"np.float64({left_source})"
        if isinstance(operator, ast.Div) and isinstance(right, str):
            name = self._create_name()
            right_source = f"(({name} := {right_source}) or np.float64({name}))"
        source = f"({left_source} {_OPERATORS[type(operator)]} {right_source})"
        return self._fold(source, [left, right])

    def _fold(self, source: str, operands: Sequence[Value]) -> Value:
        """Evaluate ``source`` now if all its ``operands`` are numeric constants."""
        is_constant = all(isinstance(operand, int | float) for operand in operands)
        return eval(source, self.namespace) if is_constant else source

    def _visit_Compare(self, node: ast.Compare) -> Value:
        operands = self._visit_operands([node.left, *node.comparators])
        if isinstance(node.ops[0], ast.Is | ast.IsNot):
            return (operands[0] is operands[1]) == isinstance(node.ops[0], ast.Is)
        source = self.render(operands[0])
        for operator, operand in zip(node.ops, operands[1:], strict=True):
            source += f" {_OPERATORS[type(operator)]} {self.render(operand)}"
        return self._fold(f"({source})", operands)

    def _visit_BoolOp(self, node: ast.BoolOp) -> Value:
        is_and = isinstance(node.op, ast.And)
        result = self._visit(node.values[0])
        for operand in node.values[1:]:
            if not isinstance(result, str):
                result = self._visit(operand) if bool(result) == is_and else result
                continue
            with self._capture_block() as statements:
                source = self.render(self._visit(operand))
            if statements:
                result = self._store(result)
                condition = result if is_and else f"not {result}"
                self.emit(f"if {condition}:", [*statements, f"{result} = {source}"])
            else:
                result = f"({result} {_OPERATORS[type(node.op)]} {source})"
        return result

    def _visit_IfExp(self, node: ast.IfExp) -> Value:
        condition = self._visit(node.test)
        if not isinstance(condition, str):
            return self._visit(node.body if condition else node.orelse)
        with self._capture_block() as true_block:
            true_value = self._visit(node.body)
        with self._capture_block() as false_block:
            false_value = self._visit(node.orelse)
        if not (true_block or false_block or isinstance(true_value, tuple)):
            return f"({self.render(true_value)} if {condition} else {self.render(false_value)})"
        result = self._allocate_variables(true_value)
        for block, value in ((true_block, true_value), (false_block, false_value)):
            with self._capture_block() as copy_statements:
                self._emit_copy(result, value)
            block.extend(copy_statements)
        self.emit(f"if {condition}:", true_block, "else:", false_block)
        return result

    def _visit_Call(self, node: ast.Call) -> Value:
        if node.keywords:
            raise NotImplementedError(f"A kernel cannot pass keywords: `{ast.unparse(node)}`.")
        function, *arguments = self._visit_operands([node.func, *node.args])
        if (equivalent := getattr(function, "numpy_equivalent", None)) is not None:
            # It writes to arrays, so the call is emitted even if its result is unused.
            return self._store(f"{self.render(equivalent)}{self.render(tuple(arguments))}")
        if function in self._substitutes:
            return self._substitutes[function](*arguments)
        if function in self._inline_functions:
            return self.expand_call(function, arguments)
        if function is len and isinstance(arguments[0], tuple):
            return len(arguments[0])
        if function is len and arguments[0] in self.arrays:
            return f"len({self.arrays.get_ndarray(arguments[0])})"
        if function is range and all(isinstance(argument, int) for argument in arguments):
            return range(*arguments)
        if function in (min, max) and len(arguments) == 2:
            first, second = (self.render(self._evaluate_once(value)) for value in arguments)
            return f"({second} if {second} {'<' if function is min else '>'} {first} else {first})"
        if isinstance(function, type) and issubclass(function, tuple):  # a named tuple
            return function(*arguments)
        if function in _SCALAR_FUNCTIONS:
            return _SCALAR_FUNCTIONS[function].format(
                x=self.render(self._evaluate_once(*arguments))
            )
        return f"{self.render(function)}{self.render(tuple(arguments))}"

    # Statements

    def _emit_statements(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            if not self._frame.has_returned:
                self._visit(statement)

    def _capture_branch(self, statements: Sequence[ast.stmt]) -> Block:
        """Return the block of ``statements`` that run conditionally."""
        self._frame.branch_depth += 1
        with self._capture_block() as block:
            self._emit_statements(statements)
        self._frame.branch_depth -= 1
        return block

    def _visit_Expr(self, node: ast.Expr) -> None:
        self._visit(node.value)  # only the statements of inline functions have side effects

    def _visit_Pass(self, node: ast.Pass | ast.Break | ast.Continue) -> None:
        self.emit(type(node).__name__.lower())

    _visit_Break = _visit_Continue = _visit_Pass

    def _visit_Assign(self, node: ast.Assign) -> None:
        value = self._visit(node.value)
        if len(node.targets) > 1 or isinstance(value, tuple):
            value = self._store_scalars(value)  # the targets can occur in the value
        for target in node.targets:
            self._emit_assignment(target, value)

    def _emit_assignment(self, target: ast.expr, value: Value) -> None:
        frame = self._frame
        if isinstance(target, ast.Tuple):
            if isinstance(value, str):
                source, value = value, tuple(self._create_name() for _ in target.elts)
                self._emit_copy(value, source)
            for element, item in zip(target.elts, value, strict=True):
                self._emit_assignment(element, item)
        elif isinstance(target, ast.Name):
            if frame.assignment_counts[target.id] == 1 and frame.branch_depth == 0:
                frame.local_values[target.id] = self._store_scalars(value)
            else:
                variables = self._allocate_variables(value)
                self._emit_copy(frame.local_values.setdefault(target.id, variables), value)
        else:
            with self._capture_block() as statements:
                element_source = self._visit(target)
            if statements:
                value = self._evaluate_once(value)
            self.emit(*statements, f"{element_source} = {self.render(value)}")

    def _visit_AugAssign(self, node: ast.AugAssign) -> None:
        target = self._visit(node.target)
        with self._capture_block() as statements:
            operand = self._visit(node.value)
        old_value = self._evaluate_once(target) if statements else target
        new_value = self._apply_operator(node.op, old_value, operand)
        self.emit(*statements, f"{target} = {new_value}")

    def _visit_Return(self, node: ast.Return) -> None:
        frame = self._frame
        value = self._visit(node.value) if node.value else None
        frame.has_returned = frame.branch_depth == 0
        if frame.has_returned and not frame.early_return_count:
            frame.return_value = value
            return
        if not frame.early_return_count:
            frame.return_value = self._allocate_variables(value)
        frame.early_return_count += 1
        self._emit_copy(frame.return_value, value)
        if frame.loop_depth:
            frame.needs_return_flag = True
            self.emit(f"{frame.return_flag} = True")
        self.emit("break")

    def _visit_If(self, node: ast.If) -> None:
        condition = self._visit(node.test)
        if not isinstance(condition, str):
            self._emit_statements(node.body if condition else node.orelse)
            return
        self.emit(f"if {condition}:", self._capture_branch(node.body))
        if node.orelse:
            self.emit("else:", self._capture_branch(node.orelse))

    def _visit_While(self, node: ast.While) -> None:
        with self._capture_block() as statements:
            condition = self.render(self._visit(node.test))
        if not statements:
            self._emit_loop(f"while {condition}:", [], node)
        elif node.orelse:
            raise NotImplementedError("A kernel's while-else cannot call a function to test.")
        else:
            self._emit_loop("while True:", [*statements, f"if not {condition}:", ["break"]], node)

    def _visit_For(self, node: ast.For) -> None:
        items = self._visit(node.iter)
        if isinstance(items, range) and _can_unroll(node, len(items)):
            self._unroll_loop(node, items)
            return
        item = self._create_name()
        with self._capture_block() as statements:
            self._emit_assignment(node.target, item)
        self._emit_loop(f"for {item} in {self.render(items)}:", statements, node)

    def _unroll_loop(self, node: ast.For, items: range) -> None:
        local_values = self._frame.local_values
        name = ast.unparse(node.target)
        variable = local_values.setdefault(name, self._create_name())
        for item in items:
            local_values[name] = item
            self._emit_statements(node.body)
        local_values[name] = variable

    def _emit_loop(self, header: str, first_statements: Block, node: ast.For | ast.While) -> None:
        frame = self._frame
        early_return_count = frame.early_return_count
        frame.loop_depth += 1
        self.emit(header, [*first_statements, *self._capture_branch(node.body)])
        frame.loop_depth -= 1
        if node.orelse:
            self.emit("else:", self._capture_branch(node.orelse))
        if frame.early_return_count > early_return_count and frame.needs_return_flag:
            self.emit(f"if {frame.return_flag}:", ["break"])


def _can_unroll(loop: ast.For, iteration_count: int) -> bool:
    """Return whether ``loop`` is short, has no jump, and does not assign to its own variable."""
    if iteration_count > _MAX_UNROLLED_ITERATIONS or loop.orelse:
        return False
    has_jump = any(isinstance(node, ast.Break | ast.Continue) for node in ast.walk(loop))
    name = ast.unparse(loop.target)
    return not (has_jump or any(name in _count_assignments(node) for node in loop.body))


@functools.cache
def _parse_function(function: Callable[..., Any]) -> Any:
    """Return the ``ast.FunctionDef`` of a top-level function."""
    code = function.__code__
    last_line = max(end for _, end, _, _ in code.co_positions() if end)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    # A line with only a closing bracket has no instruction.
    while last_line < len(lines) and lines[last_line].lstrip().startswith((")", "]")):
        last_line += 1
    return ast.parse("".join(lines[code.co_firstlineno - 1 : last_line])).body[0]


@functools.cache
def _count_assignments(root: ast.AST) -> Counter[str]:
    names = (node for node in ast.walk(root) if isinstance(node, ast.Name))
    return Counter(name.id for name in names if isinstance(name.ctx, ast.Store))


def _rebuild_tuple(example: Any, items: list[Value]) -> Value:
    """Return ``items`` as a tuple of the class of ``example``."""
    return example._make(items) if hasattr(example, "_make") else tuple(items)


def _format_block(block: Block, indentation: str = "") -> Iterator[str]:
    for item in block or ["pass"]:
        if isinstance(item, str):
            yield indentation + item
        else:
            yield from _format_block(item, indentation + " ")
