"""A sepia filter on interleaved RGB bytes: 16 pixels are three 16-byte accesses."""

from numba import cuda

import memspace as ms

PIXELS, THREADS = 16, 64
load = ms.Load(ms.uint8, 3 * PIXELS, "global")
store = ms.Store(ms.uint8, 3 * PIXELS, "global")
to_bytes = ms.Convert(ms.uint8)  # to nearest, saturating
INTERLEAVED = tuple(channel * PIXELS + pixel for pixel in range(PIXELS) for channel in range(3))


@cuda.jit
def sepia_kernel(image, out):
    row, i = cuda.blockIdx.x, (cuda.blockIdx.y * THREADS + cuda.threadIdx.x) * load.access_size
    pixels = load.masked(image, (row, i)).astype(ms.float32)
    r, g, b = pixels[0::3], pixels[1::3], pixels[2::3]
    planes = ms.concat(
        r * 0.393 + g * 0.769 + b * 0.189,
        r * 0.349 + g * 0.686 + b * 0.168,
        r * 0.272 + g * 0.534 + b * 0.131,
    )
    store.masked(out, (row, i), to_bytes(planes.take(INTERLEAVED)))


def rows_of(image, may_copy):
    """Unless a row's bytes are adjacent, `reshape` makes a copy, or Numba's a wrong view."""
    strides = image.stride() if hasattr(image, "stride") else image.strides  # PyTorch's, or not
    is_adjacent = strides[2] == 1 and (strides[1] == 3 or image.shape[1] == 1)
    if not is_adjacent and (not may_copy or hasattr(image, "copy_to_host")):
        raise ValueError(f"The strides are {strides}, but a row's bytes must be adjacent.")
    return image.reshape(len(image), image.shape[1] * 3)


def sepia(image, out):
    """Both are uint8 [height, width, 3]."""
    height, width, channels = image.shape
    if channels != 3 or out.shape != image.shape:
        raise ValueError(f"The image and the result must both be [{height}, {width}, 3].")
    if height and width:
        grid = height, -(-width // (PIXELS * THREADS))
        sepia_kernel[grid, THREADS](rows_of(image, may_copy=True), rows_of(out, may_copy=False))
