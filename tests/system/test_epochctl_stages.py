"""What epochctl shows of a job that trains in stages."""

from harness import await_condition, flip_a_bit


def test_stages_are_listed_and_each_must_have_something_to_resume(node):
    worker = node.worker()
    worker.run("job = epochd.join('job', copies=1); job.snapshot(3, {}); job.wait()")
    assert "STAGE" not in node.ctl("ls", "job").stdout
    worker.run("job.finish(); job.restore(); job.snapshot(0, {}); job.wait()")
    assert [row["stage"] for row in node.report("ls", "job")] == [0, 1]
    assert "STAGE" in node.ctl("ls", "job").stdout

    flip_a_bit(node.path_of(3) / "chief.manifest")
    assert node.ctl("verify", "job").returncode == 4
    await_condition(lambda: node.report("jobs")[0]["safety"] == "lost")
