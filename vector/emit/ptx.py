"""Inline PTX. Its text comes from our tables alone, never from a user."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..scalars import Scalar, boolean, uint32
from .builder import gpu, on_gpu
from .values import Number, Value, as_value, concat, constant

_INTEGER_REGISTERS = {16: "h", 32: "r", 64: "l"}
_FLOAT_REGISTERS = {32: "f", 64: "d"}


def _constraint(scalar: Scalar) -> str:
    return (_FLOAT_REGISTERS if scalar.is_float else _INTEGER_REGISTERS)[scalar.bits]


def ptx(
    text: str,
    *operands: Number,
    result: Scalar = uint32,
    lanes: int = 0,
    where: Number = True,
    pure: bool = False,
) -> Value:
    """Emit one statement that gives `lanes` registers of `result`.

    In `text`, `{out}` stands for the results and `{0}`, `{1}`... for the operands, each a list of
    registers; a Python int is written in place. Where `where` is false, the results are zero.
    """
    if where is False:
        return constant(result, 0, lanes)
    inputs: list[Value] = []

    def spell(operand: Number) -> str:
        if not isinstance(operand, Value):
            return str(int(operand))
        first = lanes + len(inputs)
        inputs.extend(operand[k] for k in range(operand.lanes))
        return ", ".join(f"${first + k}" for k in range(operand.lanes))

    text = text.format(*map(spell, operands), out=", ".join(f"${k}" for k in range(lanes)))
    if where is not True:
        predicate = spell(as_value(where, boolean).to(uint32))
        zeros = "".join(f"mov.b{result.bits} ${k}, 0; " for k in range(lanes))
        text = f"{{ .reg .pred go; setp.ne.u32 go, {predicate}, 0; {zeros}\n@go {text}\n}}"
    constraints = [f"=&{_constraint(result)}"] * lanes + [_constraint(v.scalar) for v in inputs]
    handles = gpu().ptx(
        text,
        ",".join(constraints + ([] if pure else ["~{memory}"])),
        [result] * lanes,
        [value.handle for value in inputs],
        pure,
    )
    return Value(result, lanes, handles)


def instruction(name: str, result: Scalar, *operands: Number) -> Value:
    """An arithmetic instruction on each lane. Python ints are its immediates."""
    lanes = max(operand.lanes for operand in operands if isinstance(operand, Value))
    text = name + " {out}" + "".join(f", {{{k}}}" for k in range(len(operands))) + ";"

    def lane(k: int) -> Sequence[Number]:
        return [x[k % x.lanes] if isinstance(x, Value) else x for x in operands]

    return concat([ptx(text, *lane(k), result=result, lanes=1, pure=True) for k in range(lanes)])


def special_register(name: str) -> Value:
    return ptx(f"mov.u32 {{out}}, %{name};", lanes=1)


def pinned(number: Number) -> Number:
    """The same integer, but LLVM cannot compute what follows from it any earlier."""
    if not isinstance(number, Value) or not on_gpu():
        return number
    return ptx(f"mov.b{number.scalar.bits} {{out}}, {{0}};", number, result=number.scalar, lanes=1)


def kept(number: Number) -> Number:
    """The same int64, which the assembler holds in registers rather than work it out again."""
    if not isinstance(number, Value):
        return number
    own_lane = (
        "{{ .reg .b32 all, lane; activemask.b32 all; mov.u32 lane, %laneid; "
        "shfl.sync.idx.b32 {out}, {0}, lane, 31, all; }}"
    )
    words = number.view(uint32)
    return concat([ptx(own_lane, words[k], lanes=1, pure=True) for k in (0, 1)]).view(number.scalar)


def _by_index(steps: Iterable[tuple[int, str]], *operands: Value, lanes: int) -> Value:
    """Each step runs with the predicate `here` saying whether the first operand is its number."""
    body = " ".join(f"setp.eq.u32 here, {{0}}, {number}; {text};" for number, text in steps)
    return ptx(f"{{{{ .reg .pred here; {body} }}}}", *operands, lanes=lanes, pure=True)


def pick_word(words: Value, index: Value) -> Value:
    """`words[index]`."""
    count = words.lanes
    steps = [(k, f"selp.b32 $0, {{{k + 1}}}, {'$0' if k else '{1}'}, here") for k in range(count)]
    return _by_index(steps, index, *(words[k] for k in range(count)), lanes=1)


def replace_word(words: Value, index: Value, new: Value) -> Value:
    """The words with `new` at `index`."""
    count = words.lanes
    steps = [(k, f"selp.b32 ${k}, {{1}}, {{{k + 2}}}, here") for k in range(count)]
    return _by_index(steps, index, new, *(words[k] for k in range(count)), lanes=count)


def permute_bytes(words: Value, picks: Sequence[int | None]) -> Value:
    """Words made of the picked bytes of `words`, with zero for None, by `prmt`."""
    zero = as_value(0, uint32)

    def word(group: Sequence[int | None]) -> Value:
        sources = list(dict.fromkeys(None if pick is None else pick // 4 for pick in group))
        registers = [zero if source is None else words[source] for source in sources]
        places = [
            (sources.index(None), k) if pick is None else (sources.index(pick // 4), pick % 4)
            for k, pick in enumerate(group)
        ]
        if places == [(0, k) for k in range(4)]:
            return registers[0]
        merged, selectors = registers[0], [byte for _, byte in places]
        for number, register in list(enumerate(registers))[1:] or [(1, zero)]:
            selector = sum(
                (selectors[k] + 4 * (source == number)) << 4 * k
                for k, (source, _) in enumerate(places)
            )
            merged = instruction("prmt.b32", uint32, merged, register, selector)
            selectors = [k if places[k][0] <= number else selectors[k] for k in range(4)]
        return merged

    padded = [*picks, *[None] * (-len(picks) % 4)]
    return concat([word(padded[k : k + 4]) for k in range(0, len(padded), 4)])
