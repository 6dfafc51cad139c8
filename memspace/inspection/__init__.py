"""What a kernel's memory accesses really do, read from the compiler's output."""

from .api import inspect, inspect_ptx
from .records import Access, InspectionError
from .report import Report

__all__ = ["Access", "InspectionError", "Report", "inspect", "inspect_ptx"]
