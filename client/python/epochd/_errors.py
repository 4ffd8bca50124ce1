"""The errors that the package raises, one for each status of the library."""

import errno


class Error(Exception):
    """The base of all errors that epochd raises."""


class Unavailable(Error):
    """The daemon, a disk or a checkpoint is out of reach for now."""


class Timeout(Error):
    """A wait saw no progress. The message names who was awaited."""


class PeerLost(Error):
    """Another rank died, left, gave up a save, or is out of reach."""


class Fenced(Error):
    """A newer launch has taken the job over. This worker should exit."""


class Busy(Error):
    """Another launch of the job is alive."""


class Mismatch(Error):
    """Ranks, fingerprints or tensors disagree."""


class Lost(Error):
    """The job was saved, but nothing usable is left."""


class NoSpace(Error, OSError):
    """The disk is full. Also an OSError, since it may stand for one that a save raised."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self.errno = errno.ENOSPC


class Denied(Error):
    """This user may not do that."""


class Invalid(Error):
    """A bad argument, or a call at the wrong time."""


# By their values in epochd_status.
BY_STATUS: dict[int, type[Error]] = {
    1: Unavailable,
    2: Timeout,
    3: PeerLost,
    4: Fenced,
    5: Busy,
    6: Mismatch,
    7: Lost,
    8: NoSpace,
    9: Denied,
    10: Invalid,
}

# Tracebacks and pickles then use the public names.
for _class in (Error, *BY_STATUS.values()):
    _class.__module__ = "epochd"
