"""Reads a kernel's resources, and the PTX that it was made from, out of a cubin's ELF sections."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from .records import InspectionError
from .sass import PTX_SECTION_PREFIX

SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
SIZED_FORMAT = 4  # an attribute whose 16-bit value is the length of what follows
REGISTER_COUNT, FRAME_SIZE = 0x2F, 0x11
RESERVED_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Section:
    nbytes: int
    data: bytes


class Cubin:
    def __init__(self, image: bytes) -> None:
        if not image.startswith(b"\x7fELF\x02\x01"):
            raise InspectionError("The linker's output is not a 64-bit cubin.")
        (table,) = struct.unpack_from("<Q", image, 0x28)
        count, names_index = struct.unpack_from("<HH", image, 0x3C)
        headers = list(SECTION_HEADER.iter_unpack(image[table:][: count * SECTION_HEADER.size]))
        sections = [Section(h[5], image[h[4] : h[4] + h[5]]) for h in headers]
        names = [_string(sections[names_index].data, header[0]) for header in headers]
        self.sections = dict(zip(names, sections, strict=True))

    def embedded_ptx(self) -> dict[str, str]:
        """By section name. It keeps its line numbers, but not its indentation or `.loc`s."""
        return {
            name: section.data.decode(errors="replace").replace("\0", "\n")
            for name, section in self.sections.items()
            if name.startswith(PTX_SECTION_PREFIX)
        }

    def registers(self, function: str) -> int:
        count = self._attribute(REGISTER_COUNT, function)
        if count is None:
            raise InspectionError(f"The cubin gives no register count for {function}.")
        return count

    def frame_bytes(self, function: str) -> int:
        return self._attribute(FRAME_SIZE, function) or 0

    def shared_bytes(self, kernel: str, sm: int) -> int:
        """Static shared memory, less the part that the system reserves from sm_90 on."""
        section = self.sections.get(f".nv.shared.{kernel}")
        reserved = RESERVED_SHARED_BYTES if sm >= 90 else 0
        return max(section.nbytes - reserved, 0) if section else 0

    def _attribute(self, wanted: int, function: str) -> int | None:
        info, position = self.sections[".nv.info"].data, 0
        while position < len(info):
            form, attribute, length = struct.unpack_from("<BBH", info, position)
            position += 4
            if attribute == wanted:
                symbol, value = struct.unpack_from("<II", info, position)
                if self._symbol_name(symbol) == function:
                    return value
            position += length if form == SIZED_FORMAT else 0
        return None

    def _symbol_name(self, index: int) -> str:
        offset = SYMBOL.unpack_from(self.sections[".symtab"].data, index * SYMBOL.size)[0]
        return _string(self.sections[".strtab"].data, offset)


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(b"\0", offset)].decode(errors="replace")
