"""What a backup records of a model so that an export can make it again, or check a given one."""

import json
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid, Mismatch
from epochd.keras import _identity as identity
from epochd.keras._base import IS_LEGACY, Model, keras
from epochd.keras._variables import Listing

if IS_LEGACY:
    from tf_keras.src.saving.serialization_lib import ObjectSharingScope
else:
    from keras.src.saving.serialization_lib import ObjectSharingScope

Config = NDArray[np.uint8] | None

# The configuration of these holds code, or a pickle of their weights.
_OPAQUE_LAYERS = ("Lambda", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "TFSMLayer")
# In elements. A configuration spells a constant out, such as a matrix of word vectors.
_MAX_CONSTANT_SIZE = 2**16
_REMEDY = "give model=, built and compiled as for training"


def describe(listing: Listing) -> dict[str, object]:
    kinds = ", ".join(type(each).__name__ for each in listing.optimizers)
    return identity.of_weights(listing.weights) | {"optimizer": kinds or "none"}


def check(saved: Checkpoint, description: dict[str, object], model: Model) -> None:
    for part, found in describe(Listing(model)).items():
        if found != description[part]:
            raise Mismatch(
                f"the {part} of checkpoint {saved.id} is {description[part]}, and not {found}; "
                f"{_REMEDY}"
            )


def _is_configurable(layer: Any) -> bool:  # noqa: ANN401
    """Whether its configuration and its variables are all there is to it."""
    kind = type(layer)
    initializers = (
        each for each in vars(layer).values() if isinstance(each, keras.initializers.Constant)
    )
    return (
        kind.__module__.startswith(("keras.", "tf_keras."))
        and kind.__name__ not in _OPAQUE_LAYERS
        # Such as a vocabulary.
        and not hasattr(layer, "save_assets")
        and all(np.size(each.value) <= _MAX_CONSTANT_SIZE for each in initializers)
    )


def config_of(model: Model) -> Config:
    """As JSON. None unless Keras can make the model from it."""
    if not all(map(_is_configurable, model._flatten_layers())):
        return None
    try:
        with warnings.catch_warnings(), ObjectSharingScope():
            warnings.simplefilter("ignore")  # that a function could not be loaded again
            text = json.dumps(keras.saving.serialize_keras_object(model))
    # The program's own loss, metric or schedule may raise anything, and training needs none of it.
    except Exception:
        return None
    return np.frombuffer(text.encode(), np.uint8)


def build(saved: Checkpoint, config: Config) -> Model:
    """Compiled, with new variables."""
    if config is None:
        raise Invalid(f"the model of checkpoint {saved.id} cannot be made from it alone; {_REMEDY}")
    try:
        with ObjectSharingScope():
            return keras.saving.deserialize_keras_object(json.loads(config.tobytes()))
    except (TypeError, ValueError, ImportError) as error:
        # Keras puts the whole configuration before and after the cause.
        cause = str(error).rpartition("Exception encountered: ")[2]
        cause = cause.partition("Full object config")[0][:300]
        raise Invalid(
            f"cannot make the model of checkpoint {saved.id}: {cause}; {_REMEDY}"
        ) from error
