"""Run by gdb: prints a line of JSON for each number, enumerator and string in the frames of the test's own files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

import gdb

ITEMS = 8
TEXT = 100
CLOBBERED = r"a variable in \$(r[acd]x|r[sd]i|r8|r9|r10|r11|xmm\d+)\b"


def is_char(of_type: gdb.Type) -> bool:
    return of_type.strip_typedefs().unqualified().name in ("char", "character")


def leaves(path: str, value: gdb.Value, is_top: bool) -> Iterator[tuple[str, str]]:
    try:
        yield from parts(path, value, is_top)
    except gdb.error:
        return


def members(path: str, value: gdb.Value) -> Iterator[tuple[str, str]]:
    for field in value.type.strip_typedefs().fields():
        if not hasattr(field, "bitpos") or field.artificial:
            continue
        if field.is_base_class or not field.name:
            yield from members(path, value[field])
        else:
            yield from leaves(f"{path}.{field.name}", value[field], False)


def parts(path: str, value: gdb.Value, is_top: bool) -> Iterator[tuple[str, str]]:
    of_type = value.type.strip_typedefs()
    code = of_type.code
    if code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        yield from leaves(path, value.referenced_value(), is_top)
    elif code == gdb.TYPE_CODE_PTR and is_char(of_type.target()):
        yield path, json.dumps(value.string(length=-1)[:TEXT], ensure_ascii=False)
    elif code == gdb.TYPE_CODE_PTR and of_type.target().strip_typedefs().code == gdb.TYPE_CODE_STRUCT:
        if is_top:
            yield from leaves(path, value.dereference(), True)
    elif code == gdb.TYPE_CODE_STRING or (code == gdb.TYPE_CODE_ARRAY and is_char(of_type.target())):
        held = bytes(gdb.selected_inferior().read_memory(value.address, of_type.sizeof))
        yield path, json.dumps(held.split(b"\0")[0].decode().rstrip(" ")[:TEXT])
    elif code == gdb.TYPE_CODE_ARRAY:
        low, high = of_type.range()
        for index in range(min(high - low + 1, ITEMS)):
            yield from leaves(f"{path}[{index}]", value[low + index], False)
    elif (of_type.tag or "").startswith("std::"):
        # hangprobe shows what these hold, and not their members.
        if "basic_string<" in of_type.tag:
            yield from leaves(path, value["_M_dataplus"]["_M_p"], False)
    elif code == gdb.TYPE_CODE_STRUCT:
        if is_top:
            yield from members(path, value)
    elif value.is_optimized_out:
        return
    elif code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR):
        yield path, str(int(value))
    elif code == gdb.TYPE_CODE_BOOL:
        yield path, {0: "false", 1: "true"}.get(int(value), str(int(value)))
    elif code == gdb.TYPE_CODE_FLT:
        yield path, f"{float(value):.6f}".replace("nan", "NaN")
    elif code == gdb.TYPE_CODE_ENUM:
        names = {field.enumval: field.name.split("::")[-1] for field in of_type.fields()}
        yield path, names.get(int(value), str(int(value)))


def symbols(frame: gdb.Frame) -> dict[str, gdb.Symbol]:
    found: dict[str, gdb.Symbol] = {}
    block = frame.block()
    while True:
        for symbol in block:
            if symbol.name.startswith("_"):
                continue
            if symbol.is_argument or symbol.is_variable or symbol.addr_class == gdb.SYMBOL_LOC_CONST:
                found.setdefault(symbol.name, symbol)
        if block.function:
            return found
        block = block.superblock


def is_stale(name: str, frame: gdb.Frame) -> bool:
    """Clang leaves variables in registers that a call changes, and gdb then shows what the callee put there."""
    where = gdb.execute(f"info address {name}", to_string=True)
    ranges = re.findall(rf"Range (0x\w+)-(0x\w+): {CLOBBERED}", where)
    in_range = any(int(start, 16) < frame.pc() <= int(end, 16) for start, end, _ in ranges)
    return in_range or bool(re.search(f" is {CLOBBERED}", where))


def main() -> None:
    frame, lines = gdb.newest_frame(), set()
    while frame:
        place = frame.find_sal()
        is_own = place.symtab and "/native." in place.symtab.fullname()
        if is_own and frame.type() != gdb.TAILCALL_FRAME and place.line not in lines:
            lines.add(place.line)
            frame.select()
            for name, symbol in symbols(frame).items():
                try:
                    if is_stale(name, frame):
                        continue
                    value = symbol.value(frame)
                except gdb.error:
                    continue
                for path, text in leaves(name, value, True):
                    print(json.dumps([place.line, path, text]))
        frame = frame.older()


main()
