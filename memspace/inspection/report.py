"""The report that users get: the findings, and the three ways to show them."""

from __future__ import annotations

import json
from dataclasses import asdict

from .page import render_html
from .records import Findings
from .text import render_text

JSON_FACTS = ("name", "arch", "compiler", "registers", "shared_bytes", "local_bytes", "spill_bytes")
JSON_LISTS = ("accesses", "ptx_accesses", "llvm_accesses", "disagreements", "advice")


class Report(Findings):
    """A kernel's memory accesses. Print it for a table; a notebook shows it as HTML."""

    def __repr__(self) -> str:
        return render_text(self)

    def to_json(self) -> str:
        """All but the listings: `llvm`, `ptx`, `sass`, `assembly` and their instructions."""
        facts = {name: getattr(self, name) for name in JSON_FACTS}
        lists = {name: [asdict(item) for item in getattr(self, name)] for name in JSON_LISTS}
        return json.dumps(facts | lists, indent=2)

    def to_html(self) -> str:
        """A whole page, which needs no other file and runs no script."""
        head = '<meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        return f"<!doctype html>\n{head}<title>memspace</title>\n{render_html(self)}\n"

    def _repr_html_(self) -> str:
        return render_html(self)
