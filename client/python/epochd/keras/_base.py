"""Which Keras the callbacks are for, and errors of the types that its own callbacks raise."""

import os
import sys
from typing import Any

import numpy as np

from epochd._adapter.checks import require_release
from epochd._errors import Invalid, Unavailable

Model = Any
Variable = Any
Logs = dict[str, Any] | None

# As tf.keras chooses. Without the variable, a program that imports tf_keras means to use it.
_choice = os.environ.get("TF_USE_LEGACY_KERAS")
IS_LEGACY = _choice in ("1", "true", "True") if _choice else "tf_keras" in sys.modules

if IS_LEGACY:
    import tensorflow as tf
    import tf_keras as keras

    # A full disk, and a directory that a restarted daemon has removed.
    WRITE_ERRORS: tuple[type[Exception], ...] = (
        OSError,
        tf.errors.ResourceExhaustedError,
        tf.errors.NotFoundError,
    )
    to_tensor = tf.convert_to_tensor
else:
    import keras

    require_release("Keras", keras.__version__, "3.10")
    WRITE_ERRORS = (OSError,)
    to_tensor = keras.ops.convert_to_tensor

NAME = "tf-keras" if IS_LEGACY else "Keras 3"
BACKEND: str = keras.backend.backend()

__all__ = ["keras"]


class BadValue(Invalid, ValueError):
    """Where the original raises ValueError."""


class BadKey(Invalid, KeyError):
    """Where the original raises KeyError."""


class WriteFailed(Unavailable, OSError):
    """Where the original raises OSError."""


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: if the program has not, it has no such value."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_variable(value: object) -> bool:
    return is_instance(value, "keras", "Variable") or is_instance(value, "tensorflow", "Variable")


def to_numpy(value: Any) -> Any:  # noqa: ANN401
    if IS_LEGACY:
        return keras.backend.get_value(value)
    # On TensorFlow, Keras 3.10 fails to convert a single bfloat16.
    if BACKEND == "tensorflow" and hasattr(value, "numpy") and value.dtype == "bfloat16":
        return np.array(value.numpy())
    return keras.ops.convert_to_numpy(value)


def is_tensor(value: object) -> bool:
    return bool(tf.is_tensor(value) if IS_LEGACY else keras.ops.is_tensor(value))
