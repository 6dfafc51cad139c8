"""How scalars lie in memory, in plain NumPy. It shares no code with memspace."""

import numpy as np

import memspace as ms

SCALARS = [
    getattr(ms, name)
    for name in [
        "bin1",
        "int4",
        "uint4",
        "float4_e2m1fn",
        "int8",
        "uint8",
        "float8_e4m3fn",
        "float8_e5m2",
        "int16",
        "uint16",
        "float16",
        "bfloat16",
        "int32",
        "uint32",
        "float32",
        "int64",
        "uint64",
        "float64",
    ]
]


def holder(scalar):
    """The dtype of an array that holds the scalar on every target."""
    if scalar.bits < 8 or (scalar.name.endswith("16") and "float" in scalar.name):
        return np.dtype(f"uint{max(scalar.bits, 8)}")
    return np.dtype("uint8" if scalar.name.startswith("float8") else scalar.name)


def random_array(shape, dtype, seed=0):
    """Random bits."""
    shape = np.atleast_1d(shape)
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, nbytes, np.uint8).view(dtype).reshape(shape)


def _order(bits, packing):
    """The logical lane in each stored slot of a group."""
    per_byte = 8 // bits
    orders = {"low_first": range(per_byte), "high_first": range(per_byte)[::-1]}
    return np.array({**orders, "awq": [0, 2, 4, 6, 1, 3, 5, 7]}[packing])


def codes_of(array, bits, packing="low_first"):
    """The bits of each scalar along an array's last axis, as unsigned integers."""
    array = np.ascontiguousarray(array)
    if bits >= 8:
        return array.view(f"uint{bits}").copy()
    stored = array.view(np.uint8)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    order = _order(bits, packing)
    groups = (stored & (1 << bits) - 1).reshape(*array.shape[:-1], -1, len(order))
    return groups[..., np.argsort(order)].reshape(*array.shape[:-1], -1)


def array_of(codes, bits, dtype=np.uint8, packing="low_first"):
    """The inverse of `codes_of`."""
    codes = np.asarray(codes)
    if bits >= 8:
        return np.ascontiguousarray(codes.astype(f"uint{bits}")).view(dtype)
    order = _order(bits, packing)
    slots = codes.astype(np.uint8).reshape(*codes.shape[:-1], -1, len(order))[..., order]
    slots = slots.reshape(*codes.shape[:-1], -1, 8 // bits) & (1 << bits) - 1
    shifted = slots << np.arange(0, 8, bits, dtype=np.uint8)
    return np.ascontiguousarray(shifted.sum(-1, dtype=np.uint8)).view(dtype)
