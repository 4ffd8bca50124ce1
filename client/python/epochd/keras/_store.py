"""Nested values as two files: NAME.npz has their arrays, and NAME.json the rest. No pickle."""

import json
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochd._nest.codec import ATOMS, Decoder, Encoder, Node, Value, refuse
from epochd._nest.objects import Rules
from epochd.keras._base import is_instance, is_tensor, is_variable, keras, to_numpy, to_tensor

# What an array comes back as.
_FORMS: dict[str, Callable[[NDArray[Any]], Value]] = {
    "array": lambda array: array,
    "scalar": lambda array: array[()],
    "tensor": to_tensor,
}
_VARIABLES: dict[str, Callable[[NDArray[Any]], Value]] = {
    "variable": lambda array: keras.Variable(array, dtype=array.dtype.name, trainable=False),
    "tf.Variable": lambda array: sys.modules["tensorflow"].Variable(array, trainable=False),
}


def _form_of(value: Value) -> str | None:
    if is_variable(value):
        return "variable" if is_instance(value, "keras", "Variable") else "tf.Variable"
    # Subclasses, such as masked arrays, have more state than their elements.
    if type(value) is np.ndarray:
        return "array"
    if isinstance(value, np.generic):
        return "scalar"
    return "tensor" if is_tensor(value) else None


class Packer(Encoder):
    """Hands each array to `put` as it meets it, so that only one is off its device at a time."""

    def __init__(self, put: Callable[[str, NDArray[Any]], None]) -> None:
        super().__init__(ATOMS, Rules(), {})
        self.arrays: dict[str, tuple[str, str | None]] = {}
        self._put = put

    def encode_other(self, value: Value, path: str, depth: int) -> Node:
        if not (form := _form_of(value)):
            # A callback's other objects are mostly the program's own, and a copy would not do.
            raise refuse(path, f"it is a {type(value).__name__}")
        is_numpy = isinstance(value, np.ndarray | np.generic)
        data = np.asarray(value if is_numpy else to_numpy(value))
        if data.dtype.hasobject:
            raise refuse(path, "it holds objects")
        # NumPy's files cannot name bfloat16 and the like, so those go in as bytes.
        is_added = data.dtype.isbuiltin == 2
        name = str(len(self.arrays))
        self.arrays[name] = (form, data.dtype.name if is_added else None)
        self._put(name, data.view(f"V{data.itemsize}") if is_added else data)
        return ["array", name]


def write(path: Path, state: Value) -> None:
    def put(name: str, data: NDArray[Any]) -> None:
        with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
            np.save(file, data, allow_pickle=False)

    with zipfile.ZipFile(f"{path}.npz", "w") as archive:
        packer = Packer(put)
        root = packer.encode(state)
    Path(f"{path}.json").write_text(json.dumps({"arrays": packer.arrays, "root": root}))


def exists(path: Path) -> bool:
    return Path(f"{path}.json").exists()


def read(path: Path, *, make_variables: bool = False) -> Value:
    """Unless it is to make them, a variable comes back as an array for the caller to assign."""
    forms = _FORMS | (_VARIABLES if make_variables else dict.fromkeys(_VARIABLES, _FORMS["array"]))

    def get(name: str) -> Value:
        form, dtype = outline["arrays"][name]
        return forms[form](archive[name].view(dtype) if dtype else archive[name])

    outline = json.loads(Path(f"{path}.json").read_text())
    with np.load(f"{path}.npz", allow_pickle=False) as archive:
        return Decoder(ATOMS, Rules(), get, lambda _: None).decode(outline["root"])
