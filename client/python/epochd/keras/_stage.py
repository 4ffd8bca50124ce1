"""Which stage of its job a fit is, and so which backup is its own."""

import os

from epochd._adapter.data_digest import digest_of
from epochd._adapter.stages import begin_training, forget_data
from epochd._api.checkpoint import Checkpoint
from epochd._errors import Mismatch
from epochd._log import warn
from epochd.keras import _identity as identity
from epochd.keras import _variables as variables
from epochd.keras._base import keras
from epochd.keras._fit import Fit


def _digest_of_data(fit: Fit) -> str | None:
    digests = (digest_of(fit.arguments.get(name)) for name in ("x", "y"))
    return " ".join(filter(None, digests)) or None


def _describe(fit: Fit, digest: str | None) -> None:
    job, model = fit.job, fit.model
    writers = (each for each in fit.others if isinstance(each, keras.callbacks.ModelCheckpoint))
    if label := "\n".join(sorted(os.fspath(each.filepath) for each in writers)) or digest:
        job.label_stage(label)
    job.identify(identity.of_training(model))
    # Else the first step may make more variables.
    if all(layer.built for layer in model._flatten_layers()):
        job.identify(identity.of_weights(model.weights))


def restore(fit: Fit, *, has_stages: bool) -> Checkpoint | None:
    """Only after this does `job.stage` say which stage the fit is."""
    job, digest = fit.job, _digest_of_data(fit)
    weights = fit.model.weights if variables.can_list(fit.model) else []
    if not has_stages:
        forget_data(job)
    is_open = has_stages and begin_training(job, [fit.model, *weights], digest)
    _describe(fit, digest)
    try:
        return job.restore()
    except Mismatch:
        if not is_open:
            raise
    # This very process has left that backup, so this is its next trial, and no mistake.
    if job.is_chief:
        warn(f"stage {job.stage} ends where it returned early, since another experiment follows")
    job.finish()
    _describe(fit, digest)
    return job.restore()
