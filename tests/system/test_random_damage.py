"""Any file of a store has a bit flipped or is cut short: data, manifests, indexes, the catalog."""

import collections
import os
import random
import shutil

import pytest
from harness import flip_a_bit, on_all, together
from known_data import restore_known, save_known
from repeats import SEED, rounds

import epochd

pytestmark = pytest.mark.soak


def damage(chance, path):
    """Most of the catalog is unused zeros, which would show nothing."""
    data = path.read_bytes()
    offset = chance.randrange(len(data))
    while path.name == "catalog.db" and not data[offset]:
        offset = chance.randrange(len(data))
    if chance.random() < 0.75:
        flip_a_bit(path, offset, chance.randrange(8))
    else:
        path.chmod(0o600)
        os.truncate(path, offset)


def kind_of(path):
    if path.suffix in (".db", ".store", ".manifest"):
        return path.suffix[1:]
    return "index" if "marks" in path.parts else "data"


def launch(node):
    # A join waits for a catalog that cannot be read, in case that passes.
    options = {"timeout": 1} if node.report("status")["catalog_problem"] else {}
    jobs = on_all(range(2), lambda rank: node.join(rank=rank, world_size=2, **options))
    if not all(isinstance(job, epochd.Job) for job in jobs):
        return [job for job in jobs if isinstance(job, epochd.Error)]
    return on_all(jobs, restore_known)


def test_no_wrong_byte_is_returned_and_no_job_starts_afresh(node, caplog, record_property):
    chance = random.Random(SEED)
    jobs = node.join_all(2)
    for epoch in range(2):
        together(jobs, lambda job, epoch=epoch: save_known(job, epoch))
    together(jobs, epochd.Job.close)
    node.stop()
    sound = node.state.rename(node.directory / "sound")
    files = sorted(path for path in sound.rglob("*") if path.is_file() and path.stat().st_size)
    kinds = ["data"] * 3 + ["manifest"] * 2 + ["db"] * 3 + ["index", "store"]

    tally = collections.Counter()
    for turn in range(rounds(20, 1000)):
        kind = kinds[turn % len(kinds)]
        shutil.copytree(sound, node.state)
        victim = chance.choice([path for path in files if kind_of(path) == kind])
        damage(chance, node.state / victim.relative_to(sound))
        caplog.clear()
        results = launch(node) if node.try_to_start() else ["no start"]
        (result,) = {type(found) if isinstance(found, Exception) else found for found in results}
        if kind in ("data", "manifest"):
            newest_is_hit = any(part.startswith("00000002") for part in victim.parts)
            assert result == ((0, 0) if newest_is_hit else (1, 0)), victim
            assert ("is damaged" in caplog.text) == newest_is_hit
        else:
            assert result in ((1, 0), epochd.Unavailable, "no start"), (victim, results)
        tally[f"{kind}: {getattr(result, '__name__', result)}"] += 1
        node.end_workers()
        node.wipe()
    record_property("outcomes", sorted(tally.items()))
