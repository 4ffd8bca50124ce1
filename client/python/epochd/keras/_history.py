"""The history of a stage, for a fit that finds nothing left to train."""

from typing import Any

from epochd.keras._base import keras


class _NoEpochs(list[int]):
    """Empty, but programs go on from `history.epoch[-1]`, so an index finds the stage's epochs."""

    earlier: list[int]

    def __getitem__(self, index: Any) -> Any:  # noqa: ANN401
        return ([*self] if self or isinstance(index, slice) else self.earlier)[index]


class History:
    """Of all launches. `progress` is what a backup has, which for an import is nothing."""

    def __init__(self, progress: dict[str, Any]) -> None:
        self._epochs: list[int] = progress.get("trained", [])
        self._values: dict[str, list[Any]] = progress.get("history", {})

    def add(self, epoch: int, logs: dict[str, Any]) -> None:
        self._epochs.append(epoch)
        for name, value in logs.items():
            self._values.setdefault(name, []).append(value)

    def end_at(self, epoch: int, logs: dict[str, Any]) -> None:
        """Keras also lists an epoch that was cut short."""
        if epoch not in self._epochs:
            self.add(epoch, logs)

    def to_progress(self) -> dict[str, Any]:
        return {"trained": self._epochs, "history": self._values}

    def report(self, callbacks: list[Any], *, is_followed: bool) -> None:
        """A later stage that has begun may have taken its plan from the length of this one."""
        for callback in callbacks:
            if not isinstance(callback, keras.callbacks.History):
                continue
            for name, values in self._values.items():
                callback.history.setdefault(name, []).extend(values)
            if is_followed:
                callback.epoch = [*self._epochs]
            else:
                callback.epoch = _NoEpochs()
                callback.epoch.earlier = self._epochs
