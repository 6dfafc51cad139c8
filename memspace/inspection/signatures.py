"""Turns a signature, as text, Numba types or example values, into one compiler's types."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .records import InspectionError, Parameter

MAX_CHARACTERS = 10_000
MAX_TUPLE_LENGTH = 1_000
EXAMPLE = "such as 'float32[::1], int32[:, ::1], int64'"
ALIASES = {"bool": "boolean", "bfloat16": "bf16", "bf16": "bfloat16"}
# Which of the two kinds of slice an axis has: is it contiguous?
AXES = {":": False, "::1": True}


@dataclass(frozen=True)
class TypeSystem:
    """The compilers share no types, but their `types` modules have the same names."""

    compiler: str
    types: Any
    typeof: Callable[[Any], Any]

    def argument_types(self, signature: Any) -> tuple[Any, ...]:
        if isinstance(signature, str):
            return self._parse(signature)
        if hasattr(signature, "return_type"):
            signature = signature.args
        values = signature if isinstance(signature, tuple | list) else [signature]
        return tuple(map(self._convert, values))

    def _convert(self, value: Any) -> Any:
        if isinstance(value, self.types.Type):
            return value
        if isinstance(value, str):
            parsed = self._parse(value)
            return parsed[0] if len(parsed) == 1 else self.types.BaseTuple.from_types(parsed)
        if _is_a(value, "Type"):
            return self._translate(value)
        try:
            return self.typeof(value)
        except (ValueError, NotImplementedError) as error:
            raise InspectionError(
                f"{self.compiler} cannot take a {type(value).__name__} as an argument: {error}"
            ) from None

    def _translate(self, other: Any) -> Any:
        """Another compiler's type as ours."""
        if _is_a(other, "Array"):
            dtype = self._translate(other.dtype)
            return self.types.Array(dtype, other.ndim, other.layout, readonly=not other.mutable)
        if _is_a(other, "BaseTuple"):
            return self.types.BaseTuple.from_types([self._translate(item) for item in other])
        if _is_a(other, "CPointer"):
            return self.types.CPointer(self._translate(other.dtype))
        return self._scalar(str(other))

    def _parse(self, text: str) -> tuple[Any, ...]:
        if len(text) > MAX_CHARACTERS:
            raise InspectionError(f"A signature has at most {MAX_CHARACTERS} characters.")
        try:
            result, arguments = _result_and_arguments(text.strip())
            if result and ast.unparse(result) not in ("void", "none"):
                self._type(result)  # only checked: the compiler infers it
            return tuple(map(self._type, arguments))
        except InspectionError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InspectionError(
                f"Cannot read the signature {text[:80]!r}: list the arguments' types, {EXAMPLE}."
            ) from None

    def _type(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self._scalar(name)
            case ast.Subscript(ast.Name(name), axes):
                return self.types.Array(self._scalar(name), *_rank_and_layout(axes))
            case ast.Call(ast.Name("CPointer"), [ast.Name(name)], []):
                return self.types.CPointer(self._scalar(name))
            case ast.Call(ast.Name("UniTuple"), [item, ast.Constant(int(count))], []) if (
                0 < count <= MAX_TUPLE_LENGTH
            ):
                return self.types.UniTuple(self._type(item), int(count))
            case ast.Call(ast.Name("Tuple"), [ast.Tuple(items) | ast.List(items)], []):
                return self.types.BaseTuple.from_types([self._type(item) for item in items])
        raise InspectionError(
            f"{ast.unparse(node)[:80]!r} is not a type: a signature lists types, {EXAMPLE}."
        )

    def _scalar(self, name: str) -> Any:
        scalar = getattr(self.types, name, getattr(self.types, ALIASES.get(name, ""), None))
        if not isinstance(scalar, self.types.Number | self.types.Boolean):
            raise InspectionError(
                f"{self.compiler} has no scalar type {name[:80]!r}. Packed scalars such as int4 "
                "or fp8 are passed as the integer array that holds them, such as 'uint8[::1]'."
            )
        return scalar


def _is_a(value: Any, class_name: str) -> bool:
    """Whether `value` is a Numba type of that class, from any of the compilers."""
    return any(
        base.__name__ == class_name and base.__module__.startswith("numba")
        for base in type(value).__mro__
    )


def _result_and_arguments(text: str) -> tuple[ast.expr | None, list[ast.expr]]:
    match ast.parse(text or "()", mode="eval").body:
        case ast.Tuple(items):
            return None, items
        case ast.Call(ast.Name(name), items, []) if name not in ("CPointer", "UniTuple", "Tuple"):
            return ast.Name(name), items
        case ast.Call(ast.Subscript() as result, items, []):
            return result, items
        case single:
            return None, [single]


def _rank_and_layout(node: ast.expr) -> tuple[int, str]:
    axes = [ast.unparse(axis) for axis in (node.elts if isinstance(node, ast.Tuple) else [node])]
    contiguous = [k for k, axis in enumerate(axes) if AXES.get(axis)]
    layouts = {(): "A", (0,): "F", (len(axes) - 1,): "C"}
    if not set(axes) <= AXES.keys() or tuple(contiguous) not in layouts:
        raise InspectionError(
            f"[{', '.join(axes)[:80]}] is not an array's layout: write ':' for each axis, "
            "and '::1' for a contiguous first or last one."
        )
    return len(axes), layouts[tuple(contiguous)]


def leaves(name: str, argument_type: Any) -> Iterator[tuple[str, Any]]:
    """A tuple is passed as its items, one after another."""
    if _is_a(argument_type, "BaseTuple"):
        for k, item in enumerate(argument_type):
            yield from leaves(f"{name}[{k}]", item)
    else:
        yield name, argument_type


def describe_pointer(name: str, leaf: Any) -> Parameter | None:
    if _is_a(leaf, "Array") or _is_a(leaf, "CPointer"):
        bits = getattr(leaf.dtype, "bitwidth", None)
        if bits is None:
            return Parameter(name)
        contiguous = getattr(leaf, "layout", "C") == "C"
        return Parameter(name, str(leaf.dtype), bits // 8, contiguous)
    return Parameter(name) if _is_a(leaf, "Record") else None


def pointer_positions(
    arguments: dict[str, Any], slots: Callable[[Any], tuple[int, int]]
) -> dict[int, Parameter]:
    """`slots` gives how many machine parameters a type takes, and which of them is its data."""
    pointers, position = {}, 0
    for name, argument_type in arguments.items():
        for leaf_name, leaf in leaves(name, argument_type):
            count, data = slots(leaf)
            if pointer := describe_pointer(leaf_name, leaf):
                pointers[position + data] = pointer
            position += count
    return pointers
