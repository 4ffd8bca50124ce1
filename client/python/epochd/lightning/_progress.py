"""How far a fit is, and why it stops, where Lightning's own counters and flags do not tell."""

from collections.abc import Callable

from torch.optim.optimizer import register_optimizer_step_post_hook

from epochd.lightning._base import State, Trainer, Wrappers, callbacks_of


class Progress:
    def __init__(self, trainer: Trainer, wrappers: Wrappers) -> None:
        self._trainer = trainer
        # Batches in which only optimizers stepped that Lightning does not count.
        self._raw_steps = 0
        self._has_stepped = False
        self._stopped_early = False
        for callback in callbacks_of(trainer, "EarlyStopping"):
            wrappers.wrap(callback, "_run_early_stopping_check", self._check_early_stopping)
        if not trainer.lightning_module.automatic_optimization:
            wrappers.enter_context(register_optimizer_step_post_hook(self._note_step))
            wrappers.wrap(trainer.fit_loop.epoch_loop.manual_optimization, "run", self._count_raw)

    @property
    def steps(self) -> int:
        return int(self._trainer.global_step) + self._raw_steps

    def state(self) -> State:
        trainer = self._trainer
        # Under min_epochs or min_steps, training goes on with the flag set.
        is_waiting = trainer.should_stop and not trainer.fit_loop._can_stop_early
        return {
            "raw_steps": self._raw_steps,
            "stopped_early": self._stopped_early,
            "should_stop": is_waiting or self._stopped_early,
            "returned_early": trainer.should_stop and not is_waiting,
        }

    def resume(self, state: State) -> None:
        self._raw_steps, self._stopped_early = state["raw_steps"], state["stopped_early"]
        self._trainer.should_stop |= state["should_stop"]

    def is_over(self) -> bool:
        """Between epochs: whether the planned length or `EarlyStopping` ends training here."""
        trainer = self._trainer
        has_stopped = self._stopped_early and trainer.fit_loop._can_stop_early
        return has_stopped or self._has_reached_length(trainer.current_epoch)

    def has_ended(self) -> bool:
        """Once the loop has returned. With no stop flag, it had nothing left to train."""
        return not self._trainer.should_stop or self.is_over()

    def returns_early(self, *, in_epoch: bool) -> bool:
        """For a time limit, or a stop flag that anything but `EarlyStopping` has set."""
        trainer, loop = self._trainer, self._trainer.fit_loop
        if not trainer.should_stop or self._stopped_early or not loop._can_stop_early:
            return False
        is_last_batch = in_epoch and loop.epoch_loop._num_ready_batches_reached()
        return not self._has_reached_length(trainer.current_epoch + is_last_batch)

    def _has_reached_length(self, epochs: int) -> bool:
        trainer = self._trainer
        has_steps = 0 <= trainer.max_steps <= trainer.global_step
        return bool(has_steps or 0 <= trainer.max_epochs <= epochs)

    def _check_early_stopping(self, original: Callable[[Trainer], None], trainer: Trainer) -> None:
        before, trainer.should_stop = trainer.should_stop, False
        original(trainer)
        self._stopped_early |= trainer.should_stop
        trainer.should_stop |= before

    def _note_step(self, *_: object) -> None:
        self._has_stepped = True

    def _count_raw(self, original: Callable[[object], object], batch: object) -> object:
        """A module that gives Lightning no optimizer may change its weights in any batch."""
        trainer = self._trainer
        before, self._has_stepped = trainer.global_step, False
        output = original(batch)
        has_optimizer = any(optimizer.param_groups for optimizer in trainer.optimizers)
        if trainer.global_step == before and (self._has_stepped or not has_optimizer):
            self._raw_steps += 1
        return output
