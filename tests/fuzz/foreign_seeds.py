"""First inputs for the targets that read other tools' files."""

import io
import json
import pickle
import struct
import types
import zipfile
from collections import OrderedDict

STORAGE = object()


class TorchPickler(pickle.Pickler):
    def persistent_id(self, value):
        return ("storage", float, "0", "cpu", 1) if value is STORAGE else None


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return file.getvalue()


def pickled(value, protocol):
    file = io.BytesIO()
    TorchPickler(file, protocol).dump(value)
    return file.getvalue()


def torch_saved(value):
    return zipped({"a/data.pkl": pickled(value, 2), "a/data/0": "data"})


def as_zip64(archive):
    """With the second end that a large archive has."""
    count, size, offset = struct.unpack("<HII", archive[-12:-2])
    end = struct.pack("<4sQ12x4Q", b"PK\6\6", 44, count, count, size, offset)
    return (
        archive[:-22] + end + struct.pack("<4sIQI", b"PK\6\7", 0, offset + size, 1) + archive[-22:]
    )


def table(records):
    """TensorFlow's index. Each length and place must fit in two bytes of a varint."""

    def block(pairs):
        rows = (bytes([0, len(key), len(value)]) + key + value for key, value in pairs)
        return b"".join(rows) + struct.pack("<II", 0, 1)

    def place(offset, size):
        return bytes([offset & 127 | 128, offset >> 7, size & 127 | 128, size >> 7])

    data = block(records)
    index = block([(b"z", place(0, len(data)))])
    footer = (place(0, 0) + place(len(data) + 5, len(index))).ljust(40, b"\0")
    return data + bytes(5) + index + bytes(5) + footer + bytes.fromhex("57fb808b247547db")


PROGRESS = {"fit_loop": {"epoch_progress": {"current": {"started": 2}}}}
LIGHTNING = {"epoch": 2, "global_step": 70_000, "pytorch-lightning_version": "2", "loops": PROGRESS}
LIGHTNING |= {"state_dict": OrderedDict(w=STORAGE), "optimizer_states": [-1, 2**40, 0.5, {b"x"}]}
PLACE = types.SimpleNamespace(relative_path="__0_0.distcp", offset=2, length=6)
METADATA = types.SimpleNamespace(storage_data={(1, 2): PLACE})
ARGUMENTS = {"distributed_state": {"num_processes": 1}}
DEEPSPEED = {"global_steps": 4, "dp_world_size": 2, "mp_world_size": 1, "param_shapes": []}
SCALARS = (b"ckpt_saved_epoch", b"ckpt_saved_batch", b"train_counter", b"save_counter")
HEADER = b'{"w":{"data_offsets":[0,4]}}'


def pickles():
    return [pickled(value, protocol) for value in (LIGHTNING, METADATA) for protocol in (2, 5)]


def formats():
    scalar = b"\x08\x03\x12\x00\x20\x00\x28\x01\x35crc "
    tensors = [(name + b"/.ATTRIBUTES/VARIABLE_VALUE", scalar) for name in SCALARS]
    files = [
        torch_saved(LIGHTNING),
        as_zip64(zipped({"metadata.json": "{}", "model.weights.h5": "data"})),
        b"\x89HDF\r\n\x1a\n" + struct.pack("<5xBB25xQ8x", 8, 8, 56),
        struct.pack("<Q", len(HEADER)) + HEADER + b"data",
        json.dumps({"weight_map": {"w": "a", "v": ["a"]}}).encode(),
        pickled(METADATA, 4),
        table([(b"", b"\x08\x01"), *tensors]),
        b'{"epoch": 1.5, "global_step": 6, "log_history": [NaN, -Infinity, "\\""]}',
        torch_saved(ARGUMENTS),
        b'{"epoch": 2, "batch": 1}',
        torch_saved(DEEPSPEED),
        b'{"item_handlers": {"a": "b.PyTreeCheckpointHandler"}, "commit_timestamp_nsecs": null}',
        b"\x0c\xdb\x3a\x2a" + struct.pack("<Q", 12),
    ]
    return [bytes([number]) + data for number, data in enumerate(files)]
