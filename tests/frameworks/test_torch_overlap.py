"""With overlap, a Checkpointer leaves to the background only what a step is known to wait for."""

import collections

import pytest
import torch
from torch import nn

import epochd
from epochd.torch import Checkpointer, load


class Unhooked(torch.optim.Optimizer):
    """Accepts hooks and never runs them, as some wrappers do."""

    def __init__(self, inner):
        self.param_groups, self.state, self.defaults = inner.param_groups, inner.state, {}
        self.state_dict, self.step = inner.state_dict, inner.step
        self._optimizer_step_pre_hooks = collections.OrderedDict()
        self._optimizer_step_post_hooks = collections.OrderedDict()


class Training:
    def __init__(self, job, monkeypatch, wrap=lambda optimizer: optimizer):
        self.job, self.overlapped = job, []
        self.model = nn.Sequential(nn.Linear(1024, 2048), nn.BatchNorm1d(2048), nn.Linear(2048, 1))
        self.optimizer = wrap(torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9))
        self.checkpointer = Checkpointer(
            job, model=self.model, optimizer=self.optimizer, overlap=True, max_failures=0
        )
        self.model(torch.randn(2, 1024)).sum().backward()
        snapshot = job.snapshot

        def note(*arguments, **options):
            self.overlapped.append(options["overlap"])
            snapshot(*arguments, **options)

        monkeypatch.setattr(job, "snapshot", note)

    def run(self, *steps):
        """Saves before each step. Gives which of the saves overlapped."""
        for epoch, step in enumerate(steps):
            expected = {name: value.clone() for name, value in self.model.state_dict().items()}
            self.checkpointer.save(epoch)
            self.model[1].running_mean += 1
            step()
            self.job.wait()
            torch.testing.assert_close(load(self.job.restore())["model"], expected, rtol=0, atol=0)
        return self.overlapped

    @torch.no_grad()
    def move_weights(self):
        for weight in self.model.parameters():
            weight += 1


def test_saves_overlap_once_the_hook_has_been_seen_to_fence(node, monkeypatch):
    training = Training(node.join(), monkeypatch)
    overlapped = training.run(*[training.optimizer.step] * 4)
    assert ["model/0.weight" in names for names in overlapped] == [False, False, True, True]
    with pytest.raises(epochd.Invalid, match="give the optimizer"):
        Checkpointer(training.job, model=training.model, overlap=True)


def test_a_step_that_runs_no_hook_gets_no_overlap(node, monkeypatch):
    training = Training(node.join(), monkeypatch, Unhooked)
    assert not any(training.run(*[training.optimizer.step] * 3))


def test_weights_that_move_before_the_step_get_no_overlap(node, monkeypatch):
    training = Training(node.join(), monkeypatch)
    training.checkpointer.save(0)
    for _ in range(2):
        training.move_weights()
        training.optimizer.step()
    names = training.run(training.move_weights)[-1]
    assert {name.partition("/")[0] for name in names} == {"optimizer"}


def test_a_step_that_was_captured_in_a_graph_gets_no_overlap(node, monkeypatch):
    training = Training(node.join(), monkeypatch)
    training.optimizer.step()
    with monkeypatch.context() as patched:
        patched.setattr(torch.cuda, "is_initialized", lambda: True)
        patched.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        training.optimizer.step()
    assert not any(training.run(training.move_weights))
