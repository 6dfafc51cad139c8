"""Memory between two pages that kill the process when touched."""

import ctypes
import mmap

import numpy as np

PROT_NONE = 0


def fenced(nbytes):
    """`nbytes` rounded up to whole pages, as a uint8 array."""
    page = mmap.PAGESIZE
    nbytes += -nbytes % page
    whole = np.frombuffer(mmap.mmap(-1, nbytes + 2 * page), np.uint8)
    protect = ctypes.CDLL(None, use_errno=True).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for fence in (whole[:page], whole[-page:]):
        if protect(fence.ctypes.data, page, PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    return whole[page:-page]
