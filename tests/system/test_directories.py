"""export, import, and the directories that other tools write."""

import json
import os
import pty

import pytest
from foreign import TABLE, entries, files, lay_out, ls
from harness import BUILD, flip_a_bit, native_environment, run, save, together

import epochd


@pytest.fixture
def place(scratch):
    (scratch / "place").mkdir()
    return scratch / "place"


def test_an_export_comes_back_whole_on_another_node(cluster, place):
    alpha, beta, gamma = cluster
    jobs = cluster.join_all([alpha, beta], copies=1, fingerprint="net")
    together(
        jobs, lambda job: save(job, 4, step=9, metrics={"val/loss": 0.5}, state=b"%d" % job.rank)
    )
    report = gamma.report("export", "job", place / "e{epoch}-{val/loss}")
    assert report["path"] == str(place / "e5-0.5")
    assert (place / "e5-0.5/model").read_text() == "model 4"
    assert (place / "e5-0.5/epochd-shards/1/rng").read_text() == "rng 4 of 1"
    assert "exists" in gamma.ctl("export", "job", report["path"]).stderr

    assert gamma.report("import", "copy", place)["id"] == 1
    saved = together(
        cluster.join_all([beta, gamma], "copy", fingerprint="net"), epochd.Job.restore
    )[1]
    assert (saved.epoch, saved.step, saved.metrics, saved.state()) == (
        4,
        9,
        {"val/loss": 0.5},
        b"1",
    )
    assert files(saved.path) == ["model"]


def test_export_picks_by_id_or_best_and_shows_progress_on_a_terminal(node, place):
    job = node.join()
    for epoch, loss in enumerate([1, 2]):
        with job.series("s", metric="loss", mode="min").backup(
            epoch, metrics={"loss": loss}
        ) as backup:
            (backup.path / os.fsdecode(b"not \xff text")).write_text("x")
    job.wait()
    assert "no checkpoint in the series" in node.ctl("export", "job", place / "a").stderr
    assert node.report("export", "job", "--series", "s", "--best", place / "a")["epoch"] == 0
    screen, terminal = pty.openpty()
    command = [BUILD / "epochctl", "--address", node.socket, "export", "job", "2", place / "b"]
    actions = [(os.POSIX_SPAWN_DUP2, terminal, 2)]
    assert (
        os.waitpid(
            os.posix_spawn(command[0], command, native_environment(), file_actions=actions), 0
        )[1]
        == 0
    )
    assert b"Copied 1 B of 1 B" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert entries(place) == [("a", 0, None, True), ("b", 1, None, True)]


def test_an_export_that_is_cut_short_leaves_nothing_in_its_place(node, place):
    with node.join() as job, job.backup(0) as backup:
        (backup.path / "model").write_bytes(bytes(100_000))
    export = (BUILD / "epochctl", "--address", node.socket, "export", "job", place / "out")
    assert run("prlimit", "--fsize=50000", "--core=0", *export).returncode < 0
    assert not (place / "out").exists() and entries(place) == []
    assert run(*export).returncode == 0
    assert [path.name for path in place.iterdir()] == ["out"]


@pytest.mark.parametrize("target", ["latest", "ckpt-99", "ckpt-10"])
def test_the_newest_whole_export_is_found_whatever_the_latest_link_does(node, place, target):
    node.fill([8, 9, 10], keep=None)
    for number in (1, 2, 3):
        node.report("export", "job", number, place / "ckpt-{epoch}")
    (place / "latest").symlink_to(target)
    (place / "ckpt-11/model").write_text("cut")
    result = node.ctl("import", "copy", place)
    assert "skipped ckpt-11: model is missing, or has another size" in result.stderr
    assert node.restored(name="copy") == 9


def test_an_export_that_has_changed_or_is_newer_is_refused(node, place):
    node.fill([1])
    node.report("export", "job", place)
    flip_a_bit(place / "model")
    assert "model has changed" in node.ctl("import", "copy", place).stderr
    assert node.epochs("copy") == []
    receipt = place / "epochd.json"
    receipt.write_text(receipt.read_text().replace('"format": 1', '"format": 2'))
    assert "upgrade" in ls(place).stderr
    receipt.write_text("{")
    assert "epochd.json: on line 1" in ls(place).stderr


LAYOUTS = {
    "finished epochs": (
        ["ckpt-9.pt", "ckpt-10.pt", "ckpt-11.pt.tmp", "notes.txt"],
        [("ckpt-9", 8, None, True), ("ckpt-10", 9, None, True), ("ckpt-11", 10, None, False)],
        ["ckpt-10.pt"],
        (10, 0),
    ),
    "directories": (
        [f"checkpoint-{n}/{name}" for n in (500, 1000) for name in ("model", "state")]
        + ["checkpoint-1500/model", "checkpoint-1500/state.tmp"],
        [
            ("checkpoint-500", 0, 499, True),
            ("checkpoint-1000", 0, 999, True),
            ("checkpoint-1500", 0, 1499, False),
        ],
        ["model", "state"],
        (0, 1000),
    ),
    "several models": (
        ["model-0-step-20.h5", "model-1-step-20.h5", "model-0-step-100.h5"],
        [("model-*-step-20", 0, 19, True), ("model-*-step-100", 0, 99, False)],
        ["model-0-step-20.h5", "model-1-step-20.h5"],
        (0, 20),
    ),
    "shards": (
        [
            f"version-{v}/variables-{i}-of-{n}.ckpt"
            for v, i, n in [(9, 0, 2), (9, 1, 2), (10, 0, 3), (10, 2, 3)]
        ],
        [("version-9", 0, 8, True), ("version-10", 0, 9, False)],
        ["variables-0-of-2.ckpt", "variables-1-of-2.ckpt"],
        (0, 9),
    ),
    "tensorflow with no state file": (
        ["ckpt-2.index", "ckpt-2.data-00000-of-00001", "ckpt-10.data-00000-of-00001"],
        [("ckpt-2", 1, None, True), ("ckpt-10", 9, None, False)],
        ["checkpoint", "ckpt-2.data-00000-of-00001", "ckpt-2.index"],
        (2, 0),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numbers_order_as_numbers_and_an_incomplete_newest_is_skipped(node, place, layout):
    names, listed, imported, resume_at = LAYOUTS[layout]
    lay_out(place, *names)
    assert entries(place) == listed
    assert f"skipped {listed[-1][0]}" in node.ctl("import", "job", place).stderr
    job = node.join()
    assert (files(job.restore().path), job.resume_at) == (imported, resume_at)


def test_import_takes_what_it_is_pointed_at_and_guesses_nothing(node, place):
    lay_out(place, "ckpt-3.pt", "checkpoint-7/model", "mine/weights")
    assert "in doubt" in node.ctl("import", "job", place).stderr
    assert "--epoch" in node.ctl("import", "job", place / "mine").stderr
    assert "No such file" in node.ctl("import", "job", place / "absent").stderr
    assert node.report("import", "job", place / "ckpt-3.pt")["epoch"] == 2
    assert node.report("import", "job", place / "checkpoint-7")["step"] == 6
    assert node.report("import", "job", place / "mine", "--epoch", 5, "--series", "s")["id"] == 3
    assert node.epochs() == [2, 0, 5]
    lay_out(place, "net-40.index", "net-40.data-00000-of-00001")
    assert node.report("import", "job", place / "net-40.index")["bytes"] == 2 * len(TABLE)
    node.join()
    assert "running" in node.ctl("import", "job", place / "ckpt-3.pt").stderr


STATE = """model_checkpoint_path: "model.ckpt-5"
all_model_checkpoint_paths: "/moved/away/caf\\303\\251-900"
all_model_checkpoint_paths: "v1-7-?????-of-00002"
all_model_checkpoint_paths: "sub/v1"
all_model_checkpoint_paths: "model.ckpt-5"
all_model_checkpoint_timestamps: 1.5e9
last_preserved_timestamp: 1500000000.25
"""
TYPED_STATES = [
    STATE,
    "\ufeff" + STATE.replace("\n", "\r\n"),
    "# mine\n\n"
    + STATE.replace(": ", " :\t").replace('"', "'").replace("model_check", "Model_Check").rstrip(),
    'model_checkpoint_path:"model." "ckpt-5";'
    'all_model_checkpoint_paths:["C:\\\\x\\\\café-900","v1-7-?????-of-00002",\n"sub/v\\x31"]',
]


@pytest.mark.parametrize("text", TYPED_STATES)
def test_a_state_file_gives_the_order_however_it_was_typed(place, text):
    lay_out(
        place,
        "café-900.index",
        "café-900.data-00000-of-00001",
        "v1-7-00000-of-00002",
        "v1-7-00001-of-00002",
    )
    lay_out(
        place,
        "sub/v1",
        "model.ckpt-5.index",
        "model.ckpt-5.data-00001-of-00002",
        "model.ckpt-50.index",
    )
    (place / "state").write_bytes(text.encode())
    assert entries(place, "--state-file", "state") == [
        ("café-900", 0, 899, True),
        ("v1-7", 0, 6, True),
        ("v1", None, None, True),
        ("model.ckpt-5", 0, 4, False),
    ]


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        (b"", "no model_checkpoint_path"),
        (STATE.encode()[:70], "on line 2, a path has no closing quote"),
        (STATE.encode("utf-16"), "UTF-16"),
        (b"model_checkpoint_path: ckpt-1", "quotes"),
        (b'model_checkpoint_path: "C:\\Users"', "write a backslash twice"),
        (b'model_checkpoint_path: "a" model_checkpoint_path: "b"', "twice"),
        (b'latest: "ckpt-1"', '"latest" is not a field'),
        (b" " * (16 * 2**20 + 1), "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_state_file_that_cannot_be_parsed_is_never_an_empty_directory(place, contents, complaint):
    lay_out(place, "ckpt-1.pt")
    (place / "checkpoint").write_bytes(contents)
    result = ls(place)
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr and str(place / "checkpoint") in result.stderr


def test_a_prefix_may_collide_with_neither_the_state_file_nor_another(node, place):
    with node.join() as job, job.backup(0) as backup:
        lay_out(backup.path, "checkpoint.index", "checkpoint.data-00000-of-00001")
    export = ("export", "job", place, "--tensorflow")
    assert "collides with the state file" in node.ctl(*export).stderr
    assert files(place) == []
    node.report(*export, "--state-file", "latest")
    assert "already" in node.ctl(*export, "--state-file", "latest").stderr
    assert (place / "latest").read_text().startswith('model_checkpoint_path: "checkpoint"\n')


def test_a_copy_of_a_directory_is_not_taken_for_the_original(place):
    for name in ("original", "copy"):
        lay_out(place / name, "net-1")
        (place / name / "checkpoint").write_text(f'model_checkpoint_path: "{place}/original/net-1"')
    assert json.loads(ls(place / "copy").stdout)[0]["path"] == str(place / "copy/net-1")


def test_an_import_into_another_series_leaves_the_jobs_state_alone(node, place):
    lay_out(place, "ckpt-1.pt")
    node.fill([1], fingerprint="old")
    node.report("import", "job", place, "--series", "teacher")
    with pytest.raises(epochd.Mismatch):
        node.join(fingerprint="new")
