"""Runs a kernel in the CUDA simulator, and counts what its accesses would cost on a GPU."""

from .api import MAX_THREADS, trace
from .arguments import on_device
from .records import Line, Race, Request, TraceError
from .result import Trace

__all__ = ["MAX_THREADS", "Line", "Race", "Request", "Trace", "TraceError", "on_device", "trace"]
