"""Which checkpoint an import takes, and at which position. test_imports.py has real ones."""

import json
import math
import pickle
import types

import pytest
from foreign import entries, files, lay_out, rows, safetensors, torch_saved, write, zipped

import epochd


@pytest.fixture
def place(scratch):
    return scratch / "place"


def imported(node):
    with node.join() as job:
        return files(job.restore().path), job.resume_at


def under(directory, contents):
    return {f"{directory}/{name}": data for name, data in contents.items()}


def of_trainer(steps, epochs, ranks=1):
    state = {"epoch": epochs, "global_step": steps, "log_history": [math.nan, -math.inf, '"}NaN']}
    arguments = types.SimpleNamespace(distributed_state=types.SimpleNamespace(num_processes=ranks))
    random = [f"rng_state_{rank}.pth" for rank in range(ranks)] if ranks > 1 else ["rng_state.pth"]
    return dict.fromkeys(["optimizer.pt", "scheduler.pt", *random], torch_saved({})) | {
        "model.safetensors": safetensors(),
        "training_args.bin": torch_saved(arguments),
        "trainer_state.json": json.dumps(state),
    }


def of_lightning(epoch, steps):
    marks = {"pytorch-lightning_version": "2.5.0", "optimizer_states": []}
    return torch_saved({"epoch": epoch, "global_step": steps} | marks)


def of_deepspeed(steps):
    states = {"global_steps": steps, "dp_world_size": 2, "mp_world_size": 1, "param_shapes": []}
    shares = [f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in range(2)]
    return {"mp_rank_00_model_states.pt": torch_saved(states)} | dict.fromkeys(shares, "data")


@pytest.mark.parametrize(
    ("name", "epoch", "step"),
    [
        ("weights.03-0.25.keras", 2, None),
        ("weights-improvement-12-0.85.hdf5", 11, None),
        ("checkpoint-3.weights.h5", 2, None),
        ("resnet50_epoch03_batch10.keras", 2, 9),
        ("net_step_100.keras", 0, 99),
        ("resnet_50.keras", None, None),
        ("ckpt-0.25.keras", None, None),
        ("ckpt-2-150.keras", None, None),
        ("model_20240131.keras", None, None),
        ("epoch=3-step=400-v1.ckpt", 3, 399),
        ("net-epoch=03-val_loss=0.25.ckpt", 3, None),
        ("last.ckpt", None, None),
        ("step-20/.metadata", 0, 19),
        ("20/.metadata", None, None),
        ("epoch_3/.metadata", None, None),
        ("checkpoint_00000020/_CHECKPOINT_METADATA", 0, 19),
        ("checkpoint_20/model.safetensors", None, None),
        ("checkpoint-0/model", -1, None),
    ],
)
def test_a_name_gives_a_position_only_where_its_number_is_one(place, name, epoch, step):
    lay_out(place, name)
    assert [row[1:] for row in entries(place)] == [(epoch, step, True)]


@pytest.mark.parametrize("name", ["{}/_CHECKPOINT_METADATA", "step_{:03}/model", "cp-{}.keras"])
def test_a_loop_that_has_saved_a_number_0_is_asked_how_it_counts(node, place, name):
    lay_out(place, *(name.format(number) for number in (0, 9, 10)))
    assert [row[1:3] for row in entries(place)[1:]] == [(None, None)] * 2
    assert "--epoch or --step" in node.ctl("import", "job", place).stderr
    path = node.report("import", "job", place, "--step", 10)["path"]
    assert path == str(place / name.format(10).split("/")[0])


def test_what_a_checkpoint_records_outranks_its_name(node, place):
    write(place, under("checkpoint-1", of_trainer(8, 2.0)) | under("copy", of_trainer(5, 1.25)))
    # As after save_model() and save_state().
    write(place, of_trainer(8, 2.0))
    (place / "best").symlink_to("copy")
    assert entries(place) == [("copy", 1, 4, True), ("checkpoint-1", 1, 7, True)]
    node.report("import", "job", place)
    assert imported(node) == (sorted(of_trainer(8, 2.0)), (1, 8))


@pytest.mark.parametrize("lost", sorted(of_trainer(8, 2.0, ranks=2).keys() - {"training_args.bin"}))
def test_a_trainers_only_checkpoint_is_refused_if_it_lacks_a_file(node, place, lost):
    write(place / "checkpoint-8", of_trainer(8, 2.0, ranks=2))
    (place / "checkpoint-8" / lost).unlink()
    assert "skipped checkpoint-8: it lacks" in node.ctl("import", "job", place).stderr
    assert "incomplete" in node.ctl("import", "job", place / "checkpoint-8", "--step", 7).stderr
    assert node.report("jobs") == []


def test_a_position_is_not_given_to_an_older_checkpoint_than_was_meant(node, place):
    write(place, {"checkpoint_0/random_states_0.pkl": "data"})
    write(place, {f"checkpoint_{n}/model.safetensors": safetensors() for n in range(2)})
    result = node.ctl("import", "job", place, "--step", 19)
    assert "may be meant for checkpoint_1" in result.stderr and result.returncode == 1
    assert node.report("import", "job", place / "checkpoint_0", "--step", 9)["step"] == 9


def test_a_later_run_of_lightning_is_not_passed_over_for_one_that_got_further(node, place):
    write(place, {"last.ckpt": of_lightning(9, 100), "last-v1.ckpt": of_lightning(0, 10)})
    assert "in doubt" in node.ctl("import", "job", place).stderr
    write(place, {"last-v1.ckpt": of_lightning(9, 100)})
    node.report("import", "job", place)
    assert imported(node) == (["last-v1.ckpt"], (9, 100))


@pytest.mark.parametrize("latest", ["global_step2", "\ufeffglobal_step2\r\n"])
def test_deepspeeds_latest_is_the_newest_and_comes_along(node, place, latest):
    write(place, under("global_step2", of_deepspeed(2)) | under("global_step9", of_deepspeed(9)))
    write(place, {"latest": latest})
    node.report("import", "job", place)
    assert imported(node) == ([*under("global_step2", of_deepspeed(2)), "latest"], (0, 2))
    assert (epochd.latest("job", address=node.socket).path / "latest").read_text() == "global_step2"
    (place / "global_step2/zero_pp_rank_1_mp_rank_00_optim_states.pt").unlink()
    assert "1 of its 2 files" in rows(place)[-1]["problem"]
    write(place, {"latest": "gone"})
    assert "not there" in rows(place)[-1]["problem"]


SEVERAL = [
    ["a1.dat", "a2.dat"],
    ["model.pt", "samples/step_1.npy", "samples/step_2.npy"],
    ["weights.pt", "epoch1.pt", "epoch2.pt"],
    ["state1.json", "state2.json"],
    ["best.pt", "last.pt"],
    ["best.ckpt", "last.ckpt"],
    ["model_0.31.pth", "model_0.27.pth"],
    ["monday/weights", "tuesday/weights"],
    ["0/state", "1/state"],
    ["one.keras", "other.keras"],
    ["model/.metadata", "optimizer/.metadata"],
    ["seed_1/step-5/model", "seed_2/step-9/model"],
    ["logs/version_0/checkpoints/step=4.ckpt", "logs/version_1/checkpoints/step=8.ckpt"],
    ["model_step_1.pt", "model_step_2.pt", "optimizer_step_1.pt", "optimizer_step_2.pt"],
]


@pytest.mark.parametrize("names", SEVERAL, ids=lambda names: names[0])
def test_several_with_no_clear_newest_are_one_only_on_request(node, place, names):
    lay_out(place, *names)
    assert "in doubt" in node.ctl("import", "job", place, "--step", 5, "--yes").stderr
    node.report("import", "job", place, "--step", 5, "--as-one")
    assert imported(node) == (sorted(names), (0, 6))


@pytest.mark.parametrize("data", [torch_saved({"model": 1}), bytes(2000)], ids=["keys", "size"])
def test_files_of_any_names_are_several_if_the_same_things_were_saved_in_them(node, place, data):
    write(place, dict.fromkeys(["alpha.pt", "beta.pt"], data))
    assert "in doubt" in node.ctl("import", "job", place, "--epoch", 1).stderr
    write(place, {"beta.pt": torch_saved({"scheduler": 3})})
    node.report("import", "job", place, "--epoch", 1)
    assert imported(node) == (["alpha.pt", "beta.pt"], (2, 0))


@pytest.mark.parametrize(
    ("directory", "names", "taken"),
    [
        ("run", ["epoch9.pt", "epoch10.pt", "epoch10.json", "log"], ["epoch10.json", "epoch10.pt"]),
        ("checkpoint-1", ["ckpt-9.pt", "ckpt-10.pt"], ["ckpt-10.pt"]),
        ("run", ["a/b/step-9/old", "a/b/step-10/new", "config.yaml"], ["new"]),
        ("run", ["model.keras", "vocabulary"], ["model.keras", "vocabulary"]),
        ("run", ["rank0.pt", "rank1.pt", "1.png", "2.png"], None),
        ("step-3", ["model/.metadata", "optimizer/.metadata"], None),
    ],
)
def test_a_given_position_is_for_one_whole_checkpoint(node, place, directory, names, taken):
    lay_out(place / directory, *names)
    node.report("import", "job", f"{place / directory}/", "--epoch", 4)
    assert imported(node) == (taken or sorted(names), (5, 0))


WHOLE = {
    "model.safetensors": safetensors(),
    "state.json": b'{"a": [NaN, "]}"]}',
    "state.pkl": pickle.dumps({"a": [1, 2.5, b"x"]}, 4),
    "model.pt": torch_saved({"a": 1}),
    # A cut may fall at the end of the inner archive.
    "model.keras": zipped({"metadata.json": "{}", "model.weights.npz": zipped({"a": "b"})}),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_is_cut_at_any_byte_past_its_magic_is_not_whole(place, name):
    data = WHOLE[name]
    sizes = [0, *range(9, len(data) + 1)]
    write(place, {f"ckpt-{size}/{name}": data[:size] for size in sizes})
    assert [row["problem"] is None for row in rows(place)] == [size == len(data) for size in sizes]


@pytest.mark.parametrize(
    ("contents", "problem"),
    [
        ({"model.keras": zipped({"metadata.json": "{}", "config.json": "{}"})}, "cut short"),
        ({"w.index.json": '{"weight_map": {"a": "one", "b": "two"}}', "one": "data"}, "lacks two"),
        ({"trainer_state.json": '{\n"global_step": 8,\n}'}, "not JSON: on line 3"),
        ({"w-00001-of-00002.safetensors": "data"}, "lacks w-00002-of-00002"),
        ({"w-00002-of-00002.safetensors": "data"}, "lacks w-00001-of-00002"),
        ({"w_00000.weights.h5": "data", "w_00002.weights.h5": "data"}, "lacks w_00001"),
        ({"inner/__0_0.distcp": "data", "inner/.metadata.tmp": "data"}, "lacks .metadata"),
        ({"_CHECKPOINT_METADATA": '{"commit_timestamp_nsecs": null}'}, "not committed"),
        ({"w-00000-of-00002.bin": "data", "w-00001-of-00002.bin": "data"}, None),
        ({"__1_0.distcp": "", "__1.metadata": "data"}, None),
        ({"lines.json": '{"a": 1}\n{"a": 2}\n', "wide.json": "{}".encode("utf-16-le")}, None),
    ],
)
def test_files_are_held_against_one_another(place, contents, problem):
    write(place / "step-5", contents)
    (row,) = rows(place)
    assert problem in row["problem"] if problem else row["ok"]
