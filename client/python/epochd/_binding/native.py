"""epochd.h, for ctypes."""

import functools
import numbers
import operator
import os
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any, SupportsIndex

from epochd._errors import BY_STATUS, Error, Invalid, Unavailable

UNSET = -(2**63)
INITIAL = UNSET + 1
NO_TIMEOUT = -1.0

Interrupted = CFUNCTYPE(c_int)


class Position(Structure):
    _fields_ = (("epoch", c_int64), ("step", c_int64))


class JoinOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("rank", c_int64),
        ("world_size", c_int64),
        ("keep", c_int64),
        ("copies", c_int64),
        ("fresh", c_int64),
        ("timeout", c_double),
        ("fingerprint", c_char_p),
        ("launch_id", c_char_p),
        ("address", c_char_p),
        ("interrupted", Interrupted),
        ("context", c_void_p),
        ("resume", c_int64),
    )


class RunState(Structure):
    _fields_ = (("words", c_uint64 * 8),)


class Metric(Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class CudaStream(Structure):
    _fields_ = (("device", c_int64), ("stream", c_void_p))


class SaveOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("step", c_int64),
        ("alone", c_int64),
        ("metrics", POINTER(Metric)),
        ("metric_count", c_size_t),
        ("series", c_char_p),
        ("state", c_char_p),
        ("state_bytes", c_size_t),
        ("overlap", c_int64),
        ("cuda", POINTER(CudaStream)),
        ("unfenced_count", c_size_t),
        ("unfenced_shard_count", c_size_t),
        ("preparation_seconds", c_double),
    )


class Policy(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("keep", c_int64),
        ("keep_best", c_int64),
        ("metric", c_char_p),
        ("mode", c_int64),
        ("keep_every_epochs", c_int64),
        ("keep_every_steps", c_int64),
        ("keep_every_hours", c_double),
        ("every_epochs", c_int64),
        ("every_steps", c_int64),
        ("every_seconds", c_double),
        ("overhead", c_double),
        ("set_aside_after", c_int64),
        ("flush_seconds", c_double),
    )


class OutputOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("epoch", c_int64),
        ("step", c_int64),
        ("metrics", POINTER(Metric)),
        ("metric_count", c_size_t),
        ("integers", POINTER(Metric)),
        ("integer_count", c_size_t),
    )


class ReadOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("series", c_char_p),
        ("best", c_int64),
        ("timeout", c_double),
        ("address", c_char_p),
        ("interrupted", Interrupted),
        ("context", c_void_p),
    )


class RestoreOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("shards", POINTER(c_int64)),
        ("shard_count", c_size_t),
        ("series", c_char_p),
        ("best", c_int64),
        ("id", c_uint64),
        ("position", POINTER(Position)),
    )


class Tensor(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("ndim", c_size_t),
        ("shape", POINTER(c_uint64)),
        ("data", c_void_p),
    )


_STATUS = c_int
_HANDLE = c_void_p
_NEW_HANDLE = POINTER(c_void_p)
_TENSORS = (POINTER(Tensor), c_size_t)

# The result, and then the arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "join": (_STATUS, c_char_p, POINTER(JoinOptions), _NEW_HANDLE),
    "wait": (_STATUS, _HANDLE),
    "delete_backup": (_STATUS, _HANDLE),
    "finish": (_STATUS, _HANDLE),
    "stage": (c_int64, _HANDLE),
    "identify": (_STATUS, _HANDLE, c_char_p, c_char_p),
    "label_stage": (_STATUS, _HANDLE, c_char_p),
    "check_identity": (_STATUS, _HANDLE),
    "exiting": (None, c_int),
    "run_detach": (_STATUS, c_char_p, c_char_p, POINTER(RunState)),
    "run_attach": (_STATUS, c_char_p, c_char_p, POINTER(RunState)),
    "checkpoint_is_final": (c_int, _HANDLE),
    "close": (_STATUS, _HANDLE),
    "abandon": (None, _HANDLE),
    "report_error": (None, _HANDLE, c_char_p),
    "rank": (c_int64, _HANDLE),
    "world_size": (c_int64, _HANDLE),
    "series": (_STATUS, _HANDLE, c_char_p, POINTER(Policy)),
    "series_saved_epoch": (c_int64, _HANDLE, c_char_p),
    "series_saved_id": (c_uint64, _HANDLE, c_char_p),
    "series_resume_at": (Position, _HANDLE, c_char_p),
    "should_save": (_STATUS, _HANDLE, c_char_p, c_int64, c_int64, c_int, POINTER(c_int)),
    "fence": (_STATUS, _HANDLE),
    "reserve": (_STATUS, _HANDLE, c_uint64),
    "reserve_pinned": (_STATUS, _HANDLE, c_uint64, c_int64),
    "should_stop": (c_int, _HANDLE),
    "request_save": (_STATUS, _HANDLE, c_char_p),
    "request_stop": (_STATUS, _HANDLE, c_char_p),
    "leave_signal_to": (_STATUS, c_int64, c_int),
    "stop_on_signal": (_STATUS, _HANDLE, c_char_p, c_int),
    "output_begin": (_STATUS, _HANDLE, c_char_p, POINTER(OutputOptions), _NEW_HANDLE),
    "output_path": (c_char_p, _HANDLE),
    "output_target": (c_char_p, _HANDLE),
    "output_end": (_STATUS, _HANDLE),
    "output_abort": (None, _HANDLE),
    "latest": (_STATUS, c_char_p, POINTER(ReadOptions), _NEW_HANDLE),
    "watch": (_STATUS, c_char_p, c_uint64, POINTER(ReadOptions), _NEW_HANDLE),
    "exists": (_STATUS, c_char_p, POINTER(ReadOptions), POINTER(c_int)),
    "read_warning": (c_char_p,),
    "owner_of": (c_int64, c_char_p, c_int64),
    "finished": (c_int, _HANDLE),
    "next_warning": (c_char_p, _HANDLE),
    "backup_begin": (_STATUS, _HANDLE, c_int64, POINTER(SaveOptions), _NEW_HANDLE),
    "backup_path": (c_char_p, _HANDLE),
    "backup_shard": (_STATUS, _HANDLE, POINTER(c_char_p)),
    "backup_end": (_STATUS, _HANDLE),
    "backup_abort": (_STATUS, _HANDLE, c_int, c_char_p),
    "snapshot": (_STATUS, _HANDLE, c_int64, *_TENSORS, *_TENSORS, POINTER(SaveOptions)),
    "restore": (_STATUS, _HANDLE, POINTER(RestoreOptions), _NEW_HANDLE),
    "checkpoint_close": (None, _HANDLE),
    "checkpoint_id": (c_uint64, _HANDLE),
    "checkpoint_position": (Position, _HANDLE),
    "checkpoint_world_size": (c_int64, _HANDLE),
    "checkpoint_metrics": (POINTER(Metric), _HANDLE, POINTER(c_size_t)),
    "checkpoint_files": (_STATUS, _HANDLE, POINTER(c_char_p)),
    "checkpoint_location": (c_char_p, _HANDLE),
    "checkpoint_shard": (_STATUS, _HANDLE, c_int64, POINTER(c_char_p)),
    "checkpoint_series": (c_char_p, _HANDLE),
    "checkpoint_follows_gap": (c_int, _HANDLE),
    "checkpoint_state": (_STATUS, _HANDLE, c_int64, POINTER(c_void_p), POINTER(c_size_t)),
    "checkpoint_gather": (_STATUS, _HANDLE, *_TENSORS),
    "checkpoint_reject": (_STATUS, _HANDLE, c_char_p),
    "checkpoint_read_into": (_STATUS, _HANDLE, *_TENSORS, *_TENSORS),
    "checkpoint_tensors": (_STATUS, _HANDLE, _NEW_HANDLE),
    "checkpoint_shard_tensors": (_STATUS, _HANDLE, c_int64, _NEW_HANDLE),
    "hold": (_STATUS, _HANDLE, POINTER(_HANDLE)),
    "release": (_STATUS, _HANDLE),
    "tensors_list": (POINTER(Tensor), _HANDLE, POINTER(c_size_t)),
    "tensors_read_into": (_STATUS, _HANDLE, *_TENSORS),
    "tensors_close": (None, _HANDLE),
}


@functools.cache
def library() -> CDLL:
    bundled = Path(__file__).parent.parent / "_native/libepochd.so.0"
    default = str(bundled) if bundled.exists() else bundled.name
    try:
        loaded = CDLL(os.environ.get("EPOCHD_LIBRARY") or default)
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(loaded, f"epochd_{name}")
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise Unavailable(
            f"cannot load libepochd: {error}; install it, or set EPOCHD_LIBRARY to its path"
        ) from error
    return loaded


def last_error(status: int) -> Error:
    return BY_STATUS.get(status, Error)(library().epochd_last_error().decode())


def to_integer(value: SupportsIndex, what: str) -> int:
    """ctypes would silently wrap a number that is too large."""
    try:
        number = operator.index(value)
    except TypeError:
        raise Invalid(f"{what} must be an integer, not {value!r}") from None
    if not INITIAL < number < -UNSET:
        raise Invalid(f"{what} is {number}, which does not fit in 64 bits")
    return number


def to_optional_integer(value: SupportsIndex | None, what: str) -> int:
    return UNSET if value is None else to_integer(value, what)


def to_count(value: SupportsIndex | None, what: str, meaning_of_none: str) -> int:
    """The library spells None as 0, so a 0 from the program must not get through."""
    if value is None:
        return 0
    if (count := to_integer(value, what)) < 1:
        raise Invalid(f"{what} is {count}; give at least 1, or None for {meaning_of_none}")
    return count


def to_real(value: object, what: str) -> float:
    if not isinstance(value, numbers.Real):
        raise Invalid(f"{what} must be a number, not {value!r}")
    return float(value)


def to_path(value: str | os.PathLike[str], what: str) -> bytes:
    if not isinstance(value, str | os.PathLike) or b"\0" in os.fsencode(value):
        raise Invalid(f"{what} must be a path with no NUL in it, not {value!r}")
    return os.fsencode(value)


def to_text(value: object, what: str) -> bytes:
    """C would silently cut the text at a NUL. The library checks the rest."""
    if not isinstance(value, str) or "\0" in value:
        raise Invalid(f"{what} must be a string with no NUL in it, not {value!r}")
    return value.encode(errors="surrogatepass")


def to_reason(text: str) -> bytes:
    """A reason is cleaned, not refused."""
    return " ".join(text.replace("\0", " ").split()).encode(errors="replace")
