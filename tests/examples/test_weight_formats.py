"""The recipes for 4-bit weights, against each format's own packer where there is one."""

import numpy as np
import pytest
from targets import Guarded, aligned

import memspace as ms

ROWS, COLUMNS, GROUPS = 32, 24, 4


def run(cuda_target, name, shape, *args):
    out = Guarded(np.full(shape, np.nan, np.float16))
    args = [aligned(a) if isinstance(a, np.ndarray) else a for a in args]
    cuda_target.start(getattr(cuda_target.example("weight_formats"), name), 2, 3, *args, out.array)
    out.assert_intact()
    return out.array


def grouped_weights(group_of_row):
    rng = np.random.default_rng(0)
    codes, zeros = rng.integers(0, 16, (ROWS, COLUMNS)), rng.integers(0, 16, (GROUPS, COLUMNS))
    zeros[0, :2] = 0, 15
    scales = rng.normal(size=zeros.shape).astype(np.float16)
    weights = (codes - zeros[group_of_row]).astype(np.float16) * scales[group_of_row]
    return codes, zeros, scales, weights


def in_words(codes, order=range(8)):
    """Eight columns to an int32, nibble i holding the `order[i]`th."""
    words = sum(codes[:, column::8] << 4 * nibble for nibble, column in enumerate(order))
    return words.astype(np.int32)


def test_gptq(cuda_target):
    g_idx = np.random.default_rng(1).permutation(np.arange(ROWS, dtype=np.int32) % GROUPS)
    codes, zeros, scales, weights = grouped_weights(g_idx)
    qweight, qzeros = in_words(codes.T).T, in_words((zeros - 1) % 16)
    got = run(cuda_target, "gptq", weights.shape, qweight, qzeros, scales, g_idx)
    np.testing.assert_array_equal(got, weights)


def test_gptq_refuses_too_few_group_indices(simulator):
    words, scales = np.zeros((1, 8), np.int32), np.zeros((1, 8), np.float16)
    with pytest.raises(IndexError, match="scalars at index 7 are out of bounds"):
        run(simulator, "gptq", (8, 8), words, words[:, :1].copy(), scales, words[0, :7])


def test_awq(cuda_target):
    codes, zeros, scales, weights = grouped_weights(np.arange(ROWS) * GROUPS // ROWS)
    qweight, qzeros = (in_words(x, [0, 2, 4, 6, 1, 3, 5, 7]) for x in (codes, zeros))
    got = run(cuda_target, "awq", weights.shape, qweight, qzeros, scales)
    np.testing.assert_array_equal(got, weights)


@pytest.mark.parametrize("shape, block_size", [((3, 64), 32), ((5, 37), 16), ((3, 13), 5)])
def test_onnx(cuda_target, shape, block_size):
    onnx = pytest.importorskip("onnx")
    evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    rng, blocks = np.random.default_rng(0), (shape[0], -(-shape[1] // block_size))
    inputs = {
        "x": rng.integers(-8, 8, shape).astype(int4),
        "scale": rng.normal(size=blocks).astype(np.float16),
        "zero": rng.integers(-8, 8, blocks).astype(int4),
    }
    node = onnx.helper.make_node("DequantizeLinear", [*inputs], ["y"], block_size=block_size)
    (weights,) = evaluator(node).run(None, inputs)
    data, zero_points = (
        np.frombuffer(onnx.numpy_helper.from_array(inputs[name]).raw_data, np.uint8)
        for name in ("x", "zero")
    )
    assert (data == ms.pack(inputs["x"].ravel(), ms.int4)).all()
    got = run(cuda_target, "onnx", shape, data, zero_points, inputs["scale"], block_size)
    np.testing.assert_array_equal(got, weights)


def test_q4_0(cuda_target):
    rng = np.random.default_rng(0)
    codes, scales = rng.integers(0, 16, (9, 32), np.uint8), rng.normal(size=(9, 1)).astype("f2")
    blocks = np.hstack([scales.view(np.uint8), codes[:, :16] | codes[:, 16:] << 4])
    got = run(cuda_target, "q4_0", codes.size, blocks.ravel())
    np.testing.assert_array_equal(got, ((codes.astype("f2") - 8) * scales).ravel())


def test_q4_0_from_gguf(cuda_target):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(np.random.default_rng(0).normal(size=(3, 96)).astype("f4"), kind)
    got = run(cuda_target, "q4_0", 3 * 96, blocks.ravel())
    np.testing.assert_array_equal(got, gguf.dequantize(blocks, kind).astype(np.float16).ravel())


def test_the_demonstration(cuda_target, capsys):
    if getattr(cuda_target, "compile_only", False):
        pytest.skip("it launches its own kernel")
    cuda_target.example("weight_formats").main()
    assert capsys.readouterr().out.endswith("True\n")


SIGNATURES = {
    "gptq": "int32[:, ::1], int32[:, ::1], uint16[:, ::1], int32[::1], uint16[:, ::1]",
    "awq": "int32[:, ::1], int32[:, ::1], uint16[:, ::1], uint16[:, ::1]",
    "onnx": "uint8[::1], uint8[::1], uint16[:, ::1], int64, uint16[:, ::1]",
    "q4_0": "uint8[::1], uint16[::1]",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_wide_stores_and_no_float64_or_local_memory(compiler, name):
    report = ms.inspect(getattr(compiler.example("weight_formats"), name), SIGNATURES[name])
    assert {a.nbytes for a in report.accesses if a.op == "store" and not a.edge} == {16}
    assert report.local_bytes == 0 and ".f64" not in report.ptx
