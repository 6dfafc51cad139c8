"""Signatures, and seeded fuzzing of every parser: the result is an answer or our own error."""

import random
import re
from contextlib import suppress

import numba
import numpy as np
import pytest
from inspection.samples import FIXTURES, cuda_of, each_compiler
from numba import types

from memspace.inspection import InspectionError, inspect_ptx
from memspace.inspection.api import compiler_module
from memspace.inspection.origins import Origins
from memspace.inspection.ptx import parse_ptx
from memspace.inspection.ptx_memory import address_operand, ptx_movement
from memspace.inspection.sass import parse_sass, sass_movement
from memspace.inspection.with_njit import TYPES

NOISE = [*'{}[]();,.:@%"\n\t \0\\-<>', "/*", "*/", "//", ".loc", ".entry", "9" * 5000, "é", "²"]


def mutations(text, seed, count):
    rng = random.Random(seed)
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(count):
        mutant = list(tokens)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(mutant) + 1)
            mutant[at : at + rng.choice([0, 1, 1, 3, 30])] = rng.choice(
                [[], [rng.choice(NOISE)], [rng.choice(tokens)]]
            )
        yield "".join(mutant)


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("", ()),
        ("float32[:]", (types.float32[:],)),
        (" void(int8[:, ::1], bool) ", (types.int8[:, ::1], types.boolean)),
        ("(f8[::1, :], uintp,)", (types.float64[::1, :], types.uintp)),
        ("UniTuple(int64, 2)", (types.UniTuple(types.int64, 2),)),
        ("Tuple((int8, f4[::1]))", (types.Tuple((types.int8, types.float32[::1])),)),
        (types.void(types.int8[:]), (types.int8[:],)),
        (types.int8[:], (types.int8[:],)),
        (np.zeros(3), (types.float64[::1],)),
        ([np.zeros(4, np.int8)[::2], 1, "f4"], (types.int8[:], types.int64, types.float32)),
    ],
    ids=str,
)
def test_signatures(signature, expected):
    assert TYPES.argument_types(signature) == expected


@each_compiler
def test_narrow_floats(compiler):
    cuda_of(compiler)
    parsed = compiler_module(compiler).TYPES.argument_types("float16[::1], bfloat16[::1]")
    assert [array.dtype.bitwidth for array in parsed] == [16, 16]
    assert parsed[0] != parsed[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int4[::1]", "no scalar type 'int4'.*uint8"),
        ("float32[::2]", "not an array's layout"),
        ("float32[:, ::1, :]", "not an array's layout"),
        ("float32[::1", "Cannot read the signature"),
        ("float32(int8)(int8)", "not a type"),
        ("flaot32(int8)", "no scalar type 'flaot32'"),
        ("int8.__class__", "not a type"),
        ("int8," * 3000, "at most 10000 characters"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_signatures(text, message):
    with pytest.raises(InspectionError, match=message):
        TYPES.argument_types(text)


def test_a_signature_is_never_run(tmp_path):
    with pytest.raises(InspectionError):
        TYPES.argument_types(f"int8, open({str(tmp_path / 'made')!r}, 'w')")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_fuzz_signatures_against_numbas_own_reading():
    seed_text = "float32[:, ::1], int8[::1, :, :], UniTuple(uint16[:], 2), boolean"
    accepted = 0
    for text in mutations(seed_text, seed=1, count=4000):
        with suppress(InspectionError):
            ours = TYPES.argument_types(text)
            # Numba calls the 1-d `[::1,]` Fortran-ordered, which is the same thing.
            if (
                ours
                and not re.search(r"\[\s*::1,\s*\]", text)
                and "(" not in text.replace("UniTuple(", "")
            ):
                theirs, _ = numba.core.sigutils.normalize_signature(text.strip(", \n\t") + ",")
                assert ours == theirs, text
                accepted += 1
    assert accepted > 100


def read_everything(text):
    module = parse_ptx(text)
    found = []
    for function in module.functions.values():
        origins = Origins(module, function, None)
        for statement in function.statements:
            if moved := ptx_movement(statement):
                found.append((moved, origins.of(address_operand(statement, moved))))
    return found


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.ptx")), ids=lambda path: path.name)
def test_fuzz_ptx(path):
    refused = 0
    for text in mutations(path.read_text(), seed=2, count=120):
        try:
            read_everything(text)
        except InspectionError:
            refused += 1
    assert 0 < refused < 120


@pytest.mark.parametrize("seed", range(3))
def test_comments_and_spacing_change_nothing_in_ptx(seed):
    rng = random.Random(seed)
    text = (FIXTURES / "nvrtc.ptx").read_text()
    fillers = ["", " ", "\n\n", "/* st.u8 [a], b; } */", '// ld.u8 a, [b]; { " /*\n']
    padded = re.sub(
        r"(?<=[;,{])(?=\s)", lambda _: rng.choice(fillers), text[text.index(".version") :]
    )
    assert read_everything(padded) == read_everything(text) != []


@pytest.fixture(scope="module")
def listing():
    pytest.importorskip("cuda.bindings.nvjitlink")
    return inspect_ptx((FIXTURES / "triton_product.ptx").read_text()).sass


def test_fuzz_sass(listing):
    refused = 0
    for text in mutations(listing, seed=3, count=400):
        try:
            functions = parse_sass(text)
            for instructions in functions.values():
                list(map(sass_movement, instructions))
        except InspectionError:
            refused += 1
        else:  # no instruction is dropped
            rows = [r for r in text.split("\n") if re.match(r"\s*/\*[0-9a-f]{4,}\*/", r)]
            assert sum(map(len, functions.values())) == len(rows)
    assert 0 < refused < 400


def test_an_unknown_memory_instruction_is_an_error(listing):
    (instructions,) = parse_sass(listing.replace("LDSM", "LDNEW")).values()
    with pytest.raises(InspectionError, match=r"does not know .*LDNEW"):
        list(map(sass_movement, instructions))
