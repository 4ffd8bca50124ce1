"""What a backup of a fit holds, and how a fit is brought back to it."""

import functools
import time
from collections.abc import Callable
from typing import Any

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Error
from epochd._log import warn
from epochd._series import Position
from epochd.keras import _architecture as architecture
from epochd.keras import _identity as identity
from epochd.keras import _imported as foreign
from epochd.keras import _random as randomness
from epochd.keras import _store as store
from epochd.keras import _variables as variables
from epochd.keras._base import BACKEND, IS_LEGACY, Model
from epochd.keras._callbacks import Callback, Callbacks
from epochd.keras._contents import Contents, OwnPart, SharedPart, header
from epochd.keras._fit import Fit
from epochd.keras._iterators import feed_of

Progress = dict[str, Any]


class State:
    """Of one fit. Make it once all callbacks have begun, and its stage is known."""

    def __init__(self, fit: Fit) -> None:
        self.feed = feed_of(fit.model, fit.arguments)
        if self.feed:
            self.feed.attach(fit.patch)
        self.writer = store.Writer(fit.job)
        self._fit = fit
        self._job = fit.job
        self._callbacks = Callbacks(fit.others, fit.undo)
        self._is_at_start = bool(self.feed and self.feed.begin_stage((fit.name, fit.job.stage)))
        self._reader = variables.Reader()
        self._reserved = 0

    @property
    def _model(self) -> Model:
        """On JAX, asking a callback for the model brings its variables up to date."""
        return self._fit.model

    @functools.cached_property
    def _config(self) -> architecture.Config:
        return architecture.config_of(self._model)

    def prepare(self) -> None:
        """Does ahead of the first save what would lengthen it. Repeating it is harmless."""
        model = self._model
        if model.built:
            _ = self._config
            self._reader.prepare(model)
        keepers = sum(bool(getattr(each, "restore_best_weights", 0)) for each in self._fit.others)
        needed = variables.snapshot_bytes(model, sets_of_weights=1 + keepers)
        if self._job.is_chief and needed > self._reserved:
            self._reserved = needed
            try:
                self._job.reserve(needed)
            except Error as error:
                # It is for the save itself to fail, on all ranks alike.
                warn(f"cannot reserve memory for backups: {error}")

    def save(
        self,
        epoch: int,
        step: int | None,
        metrics: dict[str, float],
        progress: Progress,
        but: Callback,
        began: float,
    ) -> None:
        """With the state of all callbacks `but` one. `progress` says how far the fit is.

        Training has stood still since `began`, by `time.monotonic`.
        """
        try:
            shared, own = map(store.PackedValue, self._collect(progress, but))
        except Exception:
            # Aborts this rank's part, so that the others stay in step.
            with self._job.backup(epoch, step=step):
                raise
        options: dict[str, Any] = {"step": step, "metrics": metrics, "state": header()}
        options["preparation_seconds"] = time.monotonic() - began
        self.writer.snapshot(epoch, shared, own, **options)

    def _collect(
        self, progress: Progress, but: Callback
    ) -> tuple[dict[SharedPart, Any], dict[OwnPart, Any]]:
        model = self._model
        listing = variables.Listing(model)
        description = architecture.describe(listing)
        self._job.identify({"model": description["model"]})
        shared_variables, own_variables = self._reader.read(model, listing)
        results: dict[object, Any] = {}
        if self._job.is_chief and (progress["has_ended"] or progress["was_stopped"]):
            for member in self._fit.members:
                results |= member._results()
        shared: dict[SharedPart, Any] = {
            "variables": shared_variables,
            "counts": listing.counts(),
            "callbacks": self._callbacks.save(but),
            "progress": progress,
            "results": results,
            "description": description,
            "config": self._config,
        }
        own: dict[OwnPart, Any] = {
            "variables": own_variables,
            "random": randomness.get_states(self._generators()),
            "data": self.feed and self.feed.save(),
        }
        return shared, own

    def open(self, saved: Checkpoint) -> Progress:
        """Gives the `progress` that it was saved with, if any."""
        self._contents = Contents(saved, self._job.rank)
        return self._contents.shared("progress") or {}

    def resume(self, position: Position, *, is_over: bool, replay_data: bool) -> None:
        """Restores the fit as at the start of that epoch. `skip` does the rest."""
        if feed := self.feed:
            if counts := self._contents.shared("counts"):
                found = variables.Listing(self._model).counts()
                # An epoch resets its metrics, so only a part of one needs them.
                lacking = [kind for kind in counts if found[kind] < counts[kind]]
                is_lacking = "model" in lacking or bool(lacking and position.step)
                feed.train_once = is_lacking and BACKEND != "jax"
            may_read_all = (
                replay_data and self._is_at_start and (not is_over or feed.outlives_fit())
            )
            feed.replay(self._contents.own("data"), position.epoch, may_read_all=may_read_all)
            if feed.train_once and position.step:
                return
        self._load()
        if not position.step:
            self._load_random()

    def skip(self, steps: int, logs: dict[str, Any]) -> Callable[[], None]:
        """Has the epoch's first steps read their batches, but neither train nor call a callback.

        Keras cannot begin within an epoch. This way its own loop counts the steps, and has `logs`
        even if none is left. Gives a function that ends it, for an epoch that is shorter.
        """
        assert self.feed
        feed, model, callbacks = self.feed, self._model, self._fit.callbacks
        train_function, begun = model.train_function, 0

        def on_batch_begin(batch: int, logs: object = None) -> None:
            nonlocal begun
            # For one step at a time, so that a fit that raises leaves the model as it was.
            begun, model.train_function = batch, skip_step

        def skip_step(*arguments: Any) -> Any:  # noqa: ANN401
            model.train_function = train_function
            feed.read(arguments[-1])
            return (logs, arguments[0]) if BACKEND == "jax" else logs

        def on_batch_end(batch: int, logs: object = None) -> None:
            if max(batch + 1, begun + feed.steps_per_call) >= steps:
                finish()

        @functools.cache
        def finish() -> None:
            del callbacks.on_train_batch_begin, callbacks.on_train_batch_end
            self._load_again()

        self._fit.patch(callbacks, "on_train_batch_begin", on_batch_begin)
        self._fit.patch(callbacks, "on_train_batch_end", on_batch_end)
        return finish

    def _generators(
        self, saved: randomness.States | None = None
    ) -> dict[str, randomness.Generator]:
        # The host's come last: making one of the others may draw from them.
        of_host = self.feed.generators() if self.feed else randomness.of_host()
        of_model = randomness.of_model(self._model, saved or ())
        return of_model | self._callbacks.generators() | of_host

    def _load_again(self) -> None:
        """Beginning the epoch a second time has reset the metrics, and called the callbacks."""
        self._load()
        self._load_random()
        if getattr(model := self._model, "_jax_state", None):
            # Keras goes back to these values if the data ends before the next step.
            values = model._get_jax_state(**dict.fromkeys(model._jax_state, True))
            model._jax_state = dict(zip(model._jax_state, values, strict=True))

    def _load(self) -> None:
        model, contents = self._model, self._contents
        if not contents.is_snapshot:
            foreign.load_weights(model, contents.saved, is_own=bool(contents.header))
            return
        self._job.identify(identity.of_weights(model.weights))
        self._job.check_identity()
        variables.load(model, *contents.variables())
        self._callbacks.load(contents.shared("callbacks"))

    def _load_random(self) -> None:
        """A rank that the backup lacks keeps its own random state, as do all after an import."""
        contents = self._contents
        if contents.header.get("version") == 1 and self._job.rank < contents.saved.world_size:
            foreign.load_random_state(self._model, contents.header)
        states = contents.own("random") or {}
        for name in self.feed.reproduced() if self.feed else ():
            states.pop(name, None)
        randomness.set_states(self._generators(states), states)


def start_at(model: Model, epoch: int | None) -> None:
    """Keras 3 never forgets this, so take it back with None. tf-keras follows its data."""
    if not IS_LEGACY:
        model._initial_epoch = epoch
