"""Files at the program's own paths."""

import math
import random

import pytest
from harness import assert_all_fail, on_all, together

import epochd


@pytest.fixture
def out(scratch):
    return scratch / "out"


def tree(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


def test_the_chief_publishes_and_the_others_leave_nothing(node, out):
    def write(job):
        metrics = {"val/loss": 0.256, "mAP@0.5": 0.5, "batch": 7}
        template = out / "w.{epoch:02d}-{val/loss:.2f}-{mAP@0.5}-{batch}.weights.h5"
        with job.output(template, epoch=2, metrics=metrics) as path:
            path.write_text(str(job.rank))
            assert not job.is_chief or not list(out.glob("w.*"))
        return path

    paths = together(node.join_all(2), write)
    assert tree(out) == [path.name for path in paths][:1] == ["w.03-0.26-0.5-7.weights.h5"]
    assert (paths[1].name, (out / paths[0].name).read_text()) == (paths[0].name, "0")
    assert not node.temporary()


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("{val_los:.2f}", 'no key "val_los"; this call gives epoch, val_loss'),
        ("{step}", 'no key "step"'),
        ("{epoch", "braces"),
        ("}", "braces"),
        ("{val_loss:d}", "for whole numbers"),
        ("{epoch:999999999999}", "over 255"),
        ("{epoch:255}" * 17, "bytes long"),
    ],
)
def test_a_bad_template_is_an_error_on_every_rank(node, out, template, complaint):
    def write(job):
        return job.output(f"{out}/{template}", epoch=0, metrics={"val_loss": 1.0}).__enter__()

    assert_all_fail(
        on_all(node.join_all(2), write), epochd.Invalid, complaint, f"{out}/{template[:20]}"
    )
    assert not out.exists()


def test_templates_format_as_python_does(node, scratch):
    """On a rank that is not the chief, so that nothing is published."""
    _, job = node.join_all(2)
    chance = random.Random(0)
    values = [
        0,
        7,
        -12,
        1234567,
        0.0,
        -0.0,
        -1e-9,
        0.1,
        2.5,
        100.0,
        999.9996,
        1e-5,
        1e16,
        123456789.125,
        math.nan,
        math.inf,
        -math.inf,
    ]
    parts = [
        ["", "", "<", ">", "^", "=", "*>", "0=", "0<", "é^", ":<"],
        ["", "", "+", "-", " "],
        ["", "", "", "z"],
        ["", "", "#"],
        ["", "0"],
        ["", "1", "8", "13"],
        ["", "", ",", "_"],
        ["", "", ".0", ".1", ".3", ".17"],
        ["", "", *"bdoxXeEfFgG%s"],
    ]
    for _ in range(6000):
        value = chance.choice([*values, chance.random() * 10 ** chance.randint(-8, 20)])
        template = "a{{{v:" + "".join(map(chance.choice, parts)) + "}}}"
        output = job.output(scratch / template, metrics={"v": value})
        try:
            expected = template.format(v=value)
        except ValueError:
            with pytest.raises(epochd.Invalid), output:
                pass
        else:
            with output as path:
                assert path.name == expected, (template, value)


def test_a_second_save_under_one_name_replaces_the_first_whole(node, out):
    job = node.join()
    reader = node.worker()
    reader.start(f"""
seen = set()
while not Path('{out}/done').exists():
    if seen or Path('{out}/model').exists():
        seen.add((Path('{out}/model').is_dir(), len(Path('{out}/file').read_text())))
seen""")
    for number in range(30):
        with job.output(out / "file") as path:
            path.write_text("x" * 1000)
        with job.output(f"{out}/model/") as path:
            (path / "same").touch()
            (path / f"only-{number}").touch()
    (out / "done").touch()
    assert reader.result() <= {(True, 1000)}
    assert tree(out) == ["done", "file", "model", "model/only-29", "model/same"]


def test_files_beside_the_path_are_published_too(node, out):
    with node.join().output(out / "{epoch}/ckpt", epoch=0) as path:
        for suffix in (".index", ".data"):
            path.with_suffix(suffix).touch()
    assert tree(out) == ["1", "1/ckpt.data", "1/ckpt.index"]


def test_a_save_that_fails_or_writes_nothing_changes_nothing(node, out):
    job = node.join()
    with pytest.raises(ZeroDivisionError), job.output(out / "{epoch}/model", epoch=0) as path:
        path.write_text(str(1 / 0))
    with pytest.raises(epochd.Invalid, match="nothing was written"), job.output(out / "model"):
        pass
    with pytest.raises(epochd.Invalid, match="does not end in a name"), job.output(out / ".."):
        pass
    assert tree(out) == []

    (out / "directory/precious").mkdir(parents=True)
    with (
        pytest.raises(epochd.Unavailable, match="Is a directory"),
        job.output(out / "directory") as path,
    ):
        path.write_text("kept for the user")
    assert (out / "directory/precious").exists() and path.exists()


def test_the_block_runs_on_a_chief_that_cannot_write_there(node, out):
    out.touch()
    with (
        pytest.raises(epochd.Unavailable, match="cannot write in"),
        node.join().output(out / "model") as path,
    ):
        path.write_text("other ranks may be waiting for this")
    assert path.name == "model" and not path.exists()


def test_what_killed_ranks_left_goes_and_another_jobs_does_not(node, out):
    workers = node.workers(2)
    for worker in workers:
        worker.run(f"job.output('{out}/model').__enter__().write_text('torn')")
        worker.kill()
    node.await_cleanup()
    with node.join("another").output(out / "theirs") as theirs:
        theirs.touch()
        assert len(tree(out)) == 4
        with node.join().output(out / "model") as path:
            path.touch()
    assert tree(out) == ["model", "theirs"]


def test_a_superseded_chief_publishes_nothing(node, out):
    chief, other = node.workers(2)
    chief.run(f"output = job.output('{out}/model'); output.__enter__().write_text('stale')")
    other.kill()
    node.await_workers(1)
    node.join()
    with pytest.raises(epochd.Fenced):
        chief.run("output.__exit__(None)")
    assert tree(out) == []


def test_an_output_needs_no_daemon(node, out):
    job = node.join()
    node.kill()
    with job.output(out / "final") as path:
        path.touch()
    assert tree(out) == ["final"]
