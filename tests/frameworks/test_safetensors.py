import ml_dtypes
import numpy as np
import torch
from safetensors.torch import load_file, save_file


def test_the_safetensors_library_opens_a_snapshot(node):
    types = ["bool", "uint8", "int64", "float16", "float32", "float64", "complex64"]
    types += ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
    values = np.arange(6).reshape(2, 3)
    job = node.join()
    job.snapshot(
        0,
        {name: values.astype(getattr(ml_dtypes, name, name)) for name in types},
        shard={"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)},
    )
    saved = job.restore()
    chief = load_file(saved.path / "state.safetensors")
    for name in types:
        expected = torch.tensor(values).to(getattr(torch, name))
        assert chief[name].dtype == expected.dtype
        assert torch.equal(chief[name].view(torch.uint8), expected.view(torch.uint8))
    shard = load_file(saved.shard() / "state.safetensors")
    assert (shard["scalar"].item(), shard["empty"].shape) == (2.5, (0, 3))


def test_a_file_of_the_safetensors_library_is_read_into_tensors(node):
    job, weights = node.join(), torch.rand(3, 5)
    with job.backup(0) as backup:
        save_file({"weights": weights}, backup.path / "state.safetensors", {"format": "pt"})
    into = torch.zeros(3, 5)
    job.restore().read_into({"weights": into})
    assert torch.equal(into, weights)
