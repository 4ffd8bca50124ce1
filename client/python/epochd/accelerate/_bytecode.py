"""What the program's functions read and assign, going by their instructions."""

import dis
import functools
import gc
import itertools
import signal
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from epochd.accelerate._values import is_programs

_NOT_FOLLOWED = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "RETURN_", "RAISE_", "RERAISE")


def _accesses(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """LOAD or STORE, and a variable. Since Python 3.13, one instruction may have two."""
    if not any(kind in instruction.opname for kind in ("_FAST", "_DEREF")):
        return []
    verbs = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE")]
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return [*zip(verbs, names, strict=False)]


def _reachable(code: CodeType, start: int, until_stored: str | None = None) -> set[tuple[str, str]]:
    """The accesses that may follow an offset, before that variable is assigned."""
    bytecode = dis.Bytecode(code)
    instructions = [*bytecode]
    index_at = {each.offset: index for index, each in enumerate(instructions)}
    handlers = getattr(bytecode, "exception_entries", ())
    pending = [max(index for offset, index in index_at.items() if offset <= start)]
    found: set[tuple[str, str]] = set()
    seen = set()
    while pending:
        if (index := pending.pop()) in seen:
            continue
        seen.add(index)
        instruction = instructions[index]
        accesses = _accesses(instruction)
        found.update(itertools.takewhile(lambda each: each != ("STORE", until_stored), accesses))
        if ("STORE", until_stored) in accesses:
            continue
        targets = [each.target for each in handlers if each.start <= instruction.offset < each.end]
        if instruction.opcode in dis.hasjrel + dis.hasjabs:
            targets.append(instruction.argval)
        pending += map(index_at.__getitem__, targets)
        if not instruction.opname.startswith(_NOT_FOLLOWED):
            pending.append(index + 1)
    return found


def is_read_later(frame: FrameType, name: str) -> bool:
    """Whether the present value of that variable may be used."""
    return ("LOAD", name) in _reachable(frame.f_code, frame.f_lasti, name)


def is_assigned_later(frame: FrameType, name: str) -> bool:
    return ("STORE", name) in _reachable(frame.f_code, frame.f_lasti)


@functools.cache
def _assigned_by(code: CodeType) -> set[str]:
    """Globals, attributes and a closure's variables, and what may be the keys of a dict."""
    stores = [each for each in dis.get_instructions(code) if each.opname.startswith("STORE_")]
    names = {each.argval for each in stores if "_FAST" not in each.opname}
    keys = map(str, code.co_consts) if None in names else ()
    return {*keys, *filter(None, names)}


def _callees(function: Any) -> Iterator[object]:  # noqa: ANN401
    """What it names, and the methods of those by its other names."""
    names = function.__code__.co_names
    named = [function.__globals__.get(name) for name in names]
    named += [getattr(function, "__self__", None)]
    named += gc.get_referents(*function.__closure__ or ())
    for owner in named:
        yield owner
        for name in names:
            if isinstance(method := getattr(type(owner), name, None), FunctionType):
                yield method.__get__(owner)


def assigned_by_signal_handlers(package: str) -> set[str]:
    """Also by the program's functions that they call."""
    pending: list[Any] = [*map(signal.getsignal, signal.valid_signals())]
    seen: set[CodeType] = set()
    while pending:
        function = pending.pop()
        function = function.func if type(function) is functools.partial else function
        is_function = type(function) in (FunctionType, MethodType) and hasattr(function, "__code__")
        if is_function and function.__code__ not in seen:
            seen.add(function.__code__)
            if is_programs(function.__module__ or "", package):
                pending += _callees(function)
    return {name for code in seen for name in _assigned_by(code)}
