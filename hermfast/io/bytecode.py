"""What a function's compiled code does, and which names it reads.

The source file is no evidence: it may have been edited since it was imported, or may not exist.
"""

import dis
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

# Python emits these, or not, by how the lines are broken and by what the same file imports.
_PADDING = ("NOP", "EXTENDED_ARG", "PUSH_NULL", "NOT_TAKEN")
_SPELLINGS = {
    "LOAD_METHOD": ["LOAD_ATTR"],
    "LOAD_NAME": ["LOAD_GLOBAL"],
    "LOAD_FAST_BORROW": ["LOAD_FAST"],
    "LOAD_FAST_LOAD_FAST": ["LOAD_FAST", "LOAD_FAST"],
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ["LOAD_FAST", "LOAD_FAST"],
    "STORE_FAST_LOAD_FAST": ["STORE_FAST", "LOAD_FAST"],
    "STORE_FAST_STORE_FAST": ["STORE_FAST", "STORE_FAST"],
}
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")
_LOADS = (*_VARIABLE_LOADS, "LOAD_ATTR")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_ADDING_METHODS = ("append", "extend", "add")
_NOTES_OF_A_CLASS = ("__doc__", "__firstlineno__")


class Instruction(NamedTuple):
    operation: str
    argument: Any


def instructions(code: CodeType) -> list[Instruction]:
    """With no trace of comments, docstrings or layout. Those of inner functions are left out."""
    bytecode = dis.Bytecode(code)
    spelt = [(raw.offset, raw, each) for raw in bytecode for each in _spelt_out(raw, code)]
    offsets = [offset for offset, _, _ in spelt]
    listing: list[Instruction] = []
    for _, raw, instruction in spelt:
        if raw.opcode in dis.hasjrel:
            instruction = instruction._replace(argument=bisect_left(offsets, raw.argval))
        elif instruction.operation == "STORE_NAME" and instruction.argument in _NOTES_OF_A_CLASS:
            listing.pop()
            continue
        listing.append(instruction)
    for entry in vars(bytecode)["exception_entries"]:
        places = [bisect_left(offsets, place) for place in (entry.start, entry.end, entry.target)]
        listing.append(Instruction("TRY", places))
    return listing


def _spelt_out(raw: dis.Instruction, code: CodeType) -> list[Instruction]:
    if raw.opname in _PADDING:
        return []
    argument = raw.argval
    if raw.opname == "BINARY_OP":
        argument = raw.argrepr
    elif raw.opcode in dis.hasconst:
        argument = code.co_consts[raw.arg or 0]
    operations = _SPELLINGS.get(raw.opname, [raw.opname])
    return list(map(Instruction, operations, argument if len(operations) > 1 else [argument]))


def with_inner_functions(code: CodeType) -> Iterator[Instruction]:
    for instruction in instructions(code):
        yield instruction
        if isinstance(instruction.argument, CodeType):
            yield from with_inner_functions(instruction.argument)


def operands(operation: str, listing: list[Instruction]) -> list[Any]:
    return [each.argument for each in listing if each.operation == operation]


def loaded(listing: list[Instruction]) -> set[str]:
    """The globals, closed-over variables and attributes that it loads or imports."""
    return {each.argument for each in listing if each.operation in (*_LOADS, "IMPORT_FROM")}


def dotted_names(listing: list[Instruction]) -> set[str]:
    """Each ``name.attribute`` that it reads, such as "sys.modules"."""
    return {
        f"{load.argument}.{following.argument}"
        for load, following in pairwise(listing)
        if following.operation == "LOAD_ATTR" and isinstance(load.argument, str)
    }


def used_whole(listing: list[Instruction]) -> set[str]:
    """The globals and closed-over variables that are read other than as ``name.attribute``."""
    return {
        load.argument
        for load, following in pairwise(listing)
        if load.operation in _VARIABLE_LOADS and following.operation != "LOAD_ATTR"
    }


def imports(listing: list[Instruction]) -> Iterator[str]:
    """What it imports when it runs, and may be a module; with the dots of a relative import."""
    for level, members, instruction in zip(listing, listing[1:], listing[2:], strict=False):
        if instruction.operation == "IMPORT_NAME":
            dots = "." * level.argument
            yield dots + instruction.argument
            for member in members.argument or ():
                yield dots + f"{instruction.argument}.{member}".lstrip(".")


def only_added_to(code: Iterable[Instruction]) -> set[str]:
    """The variables and attributes that serve as a log or a counter, and are never read."""
    listing = [each for each in code if each.operation != "SWAP"]
    loads = Counter(each.argument for each in listing if each.operation in _LOADS)
    additions: Counter[str] = Counter()
    for first, second in pairwise(listing):
        if first.operation in _LOADS and second.operation == "LOAD_ATTR":
            additions[first.argument] += second.argument in _ADDING_METHODS
        elif first == ("BINARY_OP", "+=") and second.operation in _STORES:
            additions[second.argument] += 1
    return {name for name, count in loads.items() if additions[name] == count}
