"""What the frameworks themselves write is listed at its position, and is whole only if it is."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from foreign import entries, files, rows, zipped
from harness import scratch_directory, succeed

EPOCHS = [(0, None), (1, None), (2, None)]
POSITIONS = {
    "trainer": [(1, 5), (1, 7)],
    "lightning": [(0, 3), (1, 5), (1, 7), (1, 7)],
    "dcp": [(0, 9)],
    "orbax": [(0, 9), (0, 19)],
    "keras": EPOCHS,
    "keras-h5": EPOCHS,
    "keras-shards": [(2, None)],
    "keras-backup": [(2, None)],
    "keras-steps": [(2, 1)],
    "tf-keras": EPOCHS,
    "tf-keras-h5": EPOCHS,
    "tf-keras-prefix": EPOCHS,
    "tf-keras-saved": [(2, None)],
    "tf-keras-backup": [(2, None)],
    "tf-keras-steps": [(2, 1)],
}
# Nothing shows whether these are whole.
UNCHECKED = ("*.pb", "commit_success.txt", "array_metadatas/*", "d/*", "checkpoint")
# Nothing shows that these were there. Keras 3.10 leaves its last shard out of the index.
OPTIONAL = (*UNCHECKED, "training_args.bin", "_sharding", "_CHECKPOINT_METADATA", "*_00002.*")


@pytest.fixture(scope="module")
def written():
    with scratch_directory() as path:
        succeed(sys.executable, Path(__file__).parent / "scripts/native_checkpoints.py", path)
        yield path


@pytest.mark.parametrize("name", POSITIONS)
def test_the_newest_is_imported_at_the_last_finished_step(node, written, name):
    assert [row[1:] for row in entries(written / name)] == [(*at, True) for at in POSITIONS[name]]
    report = node.report("import", "job", written / name)
    assert (report["epoch"], report["step"]) == POSITIONS[name][-1]
    assert report["bytes"] == rows(written / name)[-1]["bytes"]


def count_whole(directory):
    return sum(row["ok"] and row["epoch"] is not None for row in rows(directory))


@pytest.mark.parametrize("name", POSITIONS)
def test_any_file_that_is_cut_short_or_lost_costs_its_checkpoint(written, scratch, name):
    directory = shutil.copytree(written / name, scratch / name)
    for path in (directory / file for file in files(directory)):
        data = path.read_bytes()
        for size in () if any(map(path.match, UNCHECKED)) else (0, len(data) // 2, len(data) - 2):
            os.truncate(path, size)
            assert count_whole(directory) < len(POSITIONS[name]), (path, size)
            path.write_bytes(data)
        if not any(map(path.match, OPTIONAL)):
            path.unlink()
            assert count_whole(directory) < len(POSITIONS[name]), path
            path.write_bytes(data)


def test_lightnings_weights_alone_are_refused_with_the_cause(node, written):
    result = node.ctl("import", "job", written / "lightning-weights/final.ckpt")
    assert "only weights" in result.stderr and result.returncode == 1


def test_a_step_that_orbax_has_not_renamed_is_skipped(node, written, scratch):
    directory = shutil.copytree(written / "orbax", scratch / "orbax")
    (directory / "20").rename(directory / "20.orbax-checkpoint-tmp-3")
    assert "Orbax has not committed it" in rows(directory)[-1]["problem"]
    assert node.report("import", "job", directory)["step"] == 9


def test_a_writer_of_hdf5_that_is_killed_leaves_no_whole_file(scratch):
    program = (
        "import h5py, os, sys\n"
        "file = h5py.File(sys.argv[1], 'w')\n"
        "file['weights'] = range(100_000)\n"
        "os._exit(0)"
    )
    succeed(sys.executable, "-c", program, scratch / "cp-1.h5")
    assert entries(scratch) == [("cp-1.h5", 0, None, False)]


def test_an_archive_that_was_closed_before_its_last_tensor_is_not_whole(scratch):
    torch.save([torch.ones(2), torch.ones(3)], scratch / "ckpt-1.pt")
    with zipfile.ZipFile(scratch / "ckpt-1.pt") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    (scratch / "ckpt-2.pt").write_bytes(zipped(members))
    del members["ckpt-1/data/1"]
    (scratch / "ckpt-3.pt").write_bytes(zipped(members))
    assert [row["ok"] for row in rows(scratch)] == [True, True, False]


@pytest.mark.soak
def test_accelerate_goes_on_from_an_import_as_if_unbroken(node, scratch):
    script = Path(__file__).parent / "scripts/accelerate_loop.py"
    run = (sys.executable, script, scratch / "project", node.socket)
    unbroken = succeed(*run).splitlines()
    assert entries(scratch / "project") == [
        (f"checkpoints/checkpoint_{number}", None, None, True) for number in range(2)
    ]
    assert "--epoch or --step" in node.ctl("import", "job", scratch / "project").stderr
    node.report("import", "job", scratch / "project", "--step", 7)
    assert succeed(*run).splitlines() == unbroken[8:] != []

    (scratch / "project/checkpoints/checkpoint_1/random_states_0.pkl").unlink()
    assert "lacks random_states_0.pkl" in rows(scratch / "project")[-1]["problem"]
