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


def sepia(image, out):
    """Both are uint8 [height, width, 3]."""
    height, width, _ = image.shape
    rows = (height, width * 3)
    sepia_kernel[(height, -(-width // (PIXELS * THREADS))), THREADS](
        image.reshape(rows), out.reshape(rows)
    )
