"""What the interpreter shows of the program's `for` statements, and of its variables."""

import ctypes
import dis
import functools
import gc
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import FrameType, GeneratorType
from typing import Any

# Progress bars hand each item on as it comes.
_PASSED_OVER = ("epochd", "tqdm", "rich")
# Enough for an `enumerate` of a `zip` of generators.
_MAX_WRAPPERS = 5


def _outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_library(frame: FrameType) -> bool:
    return package_of(frame) in _PASSED_OVER


def _offset(frame: FrameType) -> int:
    """While a `for` statement's generator runs, Python 3.12 points past it, into its cache."""
    code, offset = frame.f_code.co_code, frame.f_lasti
    while dis.opname[code[offset]] == "CACHE":
        offset -= 2
    return offset


def _operation(frame: FrameType) -> str:
    codes = frame.f_code.co_code[_offset(frame) :: 2]
    return dis.opname[next(code for code in codes if code != dis.EXTENDED_ARG)]


class ForStatement:
    """One that is asking for an item when it is found."""

    def __init__(self, frame: FrameType) -> None:
        self.frame = frame
        self.site = frame.f_code, _offset(frame)

    @classmethod
    def asking(cls) -> "ForStatement | None":
        """None if the program has called `next`, or has an iterator of its own in between."""
        frame = next(itertools.dropwhile(_is_library, _outward(sys._getframe())), None)
        is_for = frame and _operation(frame) == "FOR_ITER"
        return cls(frame) if frame and is_for and not _yields(frame) else None

    def is_being_left(self) -> bool:
        """As its iterator is dropped: True for `break` or `return`, and False for an exception."""
        return _operation(self.frame) == "POP_TOP"

    def has_run_out(self) -> bool:
        """As its iterator is dropped. Since Python 3.14, that takes an instruction of its own."""
        return _offset(self.frame) == self.site[1] or _operation(self.frame) == "POP_ITER"

    def frames_within(self, outer: "ForStatement") -> list[FrameType]:
        """From this statement's to the outer one's. None of them if that is not a caller."""
        frames = [*_outward(self.frame)]
        return frames[: frames.index(outer.frame) + 1] if outer.frame in frames else []


def _yields(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_GENERATOR) or frame.f_code.co_name == "__next__"


def within(value: object, last: type, depth: int = _MAX_WRAPPERS) -> Iterator[object]:
    """An iterator and those that it is around, but none within one of the kind `last`."""
    yield value
    if depth and isinstance(value, Iterator | tuple | FrameType) and not isinstance(value, last):
        for part in gc.get_referents(value):
            yield from within(part, last, depth - 1)


def _is_passing_on(value: object) -> bool:
    """A generator that runs shows nothing that it holds, but it is among the callers."""
    frame = value.gi_frame if isinstance(value, GeneratorType) and value.gi_running else None
    return any(
        each is frame for each in itertools.takewhile(_is_library, _outward(sys._getframe()))
    )


def wrappers_of(iterator: object) -> list[Any]:
    """The built-in iterators around one that is being asked. It goes through the whole heap."""
    objects = gc.get_objects()
    kinds = {
        kind
        for kind in set(map(type, objects))
        if kind.__module__ in ("builtins", "itertools")
        and hasattr(kind, "__next__")
        and kind is not GeneratorType
    }
    return [
        each
        for each in objects
        if type(each) in kinds
        and any(part is iterator or _is_passing_on(part) for part in within(each, type(iterator)))
    ]


def inputs_of(wrapper: Any) -> tuple[object, ...]:  # noqa: ANN401
    """Of a `zip`."""
    return tuple(wrapper.__reduce__()[1])


def _index_of(counter: "enumerate[Any]") -> ctypes.c_ssize_t:
    """Python has no call that sets it. It is the first field of the object."""
    return ctypes.c_ssize_t.from_address(id(counter) + object.__basicsize__)


def advance_counters(wrappers: list[Any], count: int) -> None:
    """Has each `enumerate` among them count on as if it had given that many items."""
    for each in wrappers:
        if type(each) is enumerate and can_advance():
            _index_of(each).value += count


@functools.cache
def can_advance() -> bool:
    """Whether the index lies where `_index_of` looks for it."""
    probe = enumerate([None], index := 0x5EED)
    return _index_of(probe).value == index


def _has_copy_of_locals(frame: FrameType) -> bool:
    return sys.version_info < (3, 13) and bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def get_locals(frame: FrameType) -> dict[str, Any]:
    found = dict(copied := frame.f_locals)
    if _has_copy_of_locals(frame):
        # It would keep this step's tensors alive.
        copied.clear()
    return found


def set_local(frame: FrameType, name: str, value: object) -> None:
    (copied := frame.f_locals)[name] = value
    if _has_copy_of_locals(frame):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
        copied.clear()
