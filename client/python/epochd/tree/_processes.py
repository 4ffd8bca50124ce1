"""JAX on several processes: how they match the job's ranks, and how one that has failed ends."""

import faulthandler
import os
import sys
import threading
from pathlib import Path

from epochd._api.series import Saver
from epochd._errors import Invalid
from epochd._log import warn
from epochd._nest.codec import Value

# Enough for processes that have all met the same error to end together.
_SHUTDOWN_SECONDS = 2


def _distributed_state() -> Value:
    """None unless there are several. `jax.process_count` would start JAX's backends."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return state if state and state.client and state.num_processes > 1 else None


def is_distributed() -> bool:
    return _distributed_state() is not None


def check_ranks(saver: Saver) -> None:
    """For arrays that are sharded across processes."""
    import jax

    index, count = jax.process_index(), jax.process_count()
    if (saver.rank, saver.world_size) != (index, count):
        raise Invalid(
            f"the tree is sharded across processes, and JAX's process {index} of {count} is rank "
            f"{saver.rank} of {saver.world_size} in the job; "
            "join with rank=jax.process_index(), world_size=jax.process_count()"
        )


def _limit_shutdown_after_error() -> None:
    if not (hasattr(sys, "last_value") and (state := _distributed_state())):
        return
    shutdown = state.shutdown

    def shutdown_or_exit() -> None:
        warn(f"this process has failed, so it waits only {_SHUTDOWN_SECONDS} s for JAX's others")
        sys.stdout.flush()
        with Path(os.devnull).open("w") as nowhere:
            # Unlike a timer of Python's, this needs neither the GIL nor a live interpreter.
            faulthandler.dump_traceback_later(_SHUTDOWN_SECONDS, exit=True, file=nowhere)
            try:
                shutdown()
            finally:
                faulthandler.cancel_dump_traceback_later()

    state.shutdown = shutdown_or_exit


def end_promptly_after_errors() -> None:
    """Keeps an uncaught error in one process from hanging all.

    At exit JAX waits for the other processes to exit too, while those wait for this one in their
    next collective. As none has ended, no launcher restarts them.
    """
    # These run before those of `atexit`, among which is JAX's, in whatever order they were added.
    threading._register_atexit(_limit_shutdown_after_error)  # type: ignore[attr-defined]
