"""What DCP asks alike of a writer and a reader."""

import os
from typing import Any

from torch.futures import Future

from epochd._errors import Invalid
from epochd._nest.codec import Value


def done(result: Value) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


class NoPath:
    """DCP's `checkpoint_id` names a path, which a checkpoint here does not have."""

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None:
            raise Invalid("give no checkpoint_id: the job and the position name a checkpoint")

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return False
