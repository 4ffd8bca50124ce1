"""Catalogs and archives from before a catalog recorded its archive."""

from harness import await_condition
from samples import files_in, read_catalog


def test_the_catalog_knows_that_it_had_an_archive_and_takes_it_back(release, scratch):
    archive = release.unpack("archive", scratch)
    archive.rename(scratch / "unmounted")
    archive.mkdir()
    job = release.program.JOB
    with release.node(scratch, "--archive", archive) as node:
        assert "empty directory" in await_condition(
            lambda: node.report("status")["archive_problem"]
        )
        with node.join(job) as running:
            running.restore()
            release.program.save_model(running, 9)
        node.restart()
        await_condition(lambda: node.report("status")["archive_problem"])
        assert not files_in(archive)

        (scratch / "unmounted").rename(archive)
        await_condition(lambda: node.report("ls", job)[-1]["archived"])
        assert node.report("ls", job)[0]["archived"]
    (label,) = (archive / "epochd.labels").iterdir()
    recorded = {key: value for key, _, value in read_catalog(node.state)}
    assert recorded["cluster/archive"] == label.name.encode()
