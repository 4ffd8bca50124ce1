"""Each storage call fails in turn, until a run meets no fault."""

import errno
import itertools
import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from cluster import Cluster
from harness import Node, on_all, together
from known_data import restore_known, save_known
from repeats import SEED, rounds

import epochd

pytestmark = pytest.mark.soak

FAULTS = (errno.EIO, f"{errno.EIO}+", errno.ENOSPC, f"{errno.ENOSPC}+", "short", "short+")
# A file that a fault kept from being removed goes with the next reconciliation.
FLAGS = ("--repair-after", "500ms")
# Calls wait for a catalog whose disk keeps failing.
CATALOG_WAIT = 3


def sweep(node, fault, record_property):
    """Sets the fault for each turn. The quick share takes a few of the calls."""
    stride = rounds(67, 1)
    first = random.Random(f"{SEED} {fault}").randrange(stride) // 4
    for turn, call in enumerate(itertools.count(first, stride)):
        node.set_fault(fault, "any", node.state, skip=call)
        was_hit = []
        yield lambda was_hit=was_hit: (was_hit.append(node.fault_was_hit()), node.clear_fault())
        if not was_hit[0]:
            record_property("faults", turn)
            return


def sweep_saves(nodes, victim, fault, first_epoch, record_property):
    def launch():
        placed = list(enumerate(nodes))
        copies = len(set(nodes) | {victim})
        options = {"world_size": len(nodes), "keep": 1, "copies": copies}
        return together(placed, lambda at: at[1].join(rank=at[0], **options))

    jobs = launch()
    together(jobs, lambda job: save_known(job, first_epoch))
    steps = itertools.count(1)
    kept = first_epoch, 0
    for end_fault in sweep(victim, fault, record_property):
        tried = first_epoch, next(steps)
        with ThreadPoolExecutor(1) as pool:
            saving = pool.submit(on_all, jobs, lambda job, tried=tried: save_known(job, *tried))
            wait([saving], CATALOG_WAIT)
            end_fault()
            results = saving.result()
        (restored,) = set(together(jobs, restore_known))
        in_doubt = all("could not be confirmed" in str(result) for result in results)
        assert restored in ({kept, tried} if in_doubt else {kept if all(results) else tried})
        kept = first_epoch, next(steps)
        together(jobs, lambda job, kept=kept: save_known(job, *kept))
    together(jobs, epochd.Job.close)


@pytest.mark.parametrize("epoch", [0, 1], ids=["files", "snapshot"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_commit_and_its_pruning(scratch, fault, epoch, record_property):
    with Node(scratch, flags=FLAGS) as node:
        sweep_saves([node, node], node, fault, epoch, record_property)
        node.await_cleanup()


@pytest.mark.parametrize("side", ["sender", "receiver"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_copy(scratch, fault, side, record_property):
    with Cluster(scratch, 2, flags=FLAGS) as cluster:
        alpha, beta = cluster
        nodes = [beta, alpha] if side == "sender" else [alpha]
        sweep_saves(nodes, beta, fault, 0, record_property)
        assert [(row["ok"], row["copies"]) for row in alpha.report("verify", "job")] == [(True, 2)]
        cluster.await_cleanup()


@pytest.mark.parametrize("fault", FAULTS[:4])
def test_a_join_and_a_restore(node, fault, record_property, caplog):
    with node.join() as job:
        save_known(job, 0)
        save_known(job, 2)

    def launch(_):
        with node.join(timeout=CATALOG_WAIT) as job:
            job.restore()
            return job.saved_epoch

    for end_fault in sweep(node, fault, record_property):
        caplog.clear()
        (result,) = on_all([None], launch)
        end_fault()
        node.await_workers(0)
        # A read that fails with EIO is damage, for as long as it lasts.
        assert isinstance(result, epochd.Error) or result == (0 if "damaged" in caplog.text else 2)
        with node.join() as job:
            assert restore_known(job) == (2, 0)


@pytest.mark.parametrize("used", [False, True], ids=["new", "after a crash"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_start(scratch, fault, used, record_property):
    with Node(scratch) as node:
        if used:
            save_known(node.join(), 0)
        node.kill()
        node.end_workers()
        for end_fault in sweep(node, fault, record_property):
            if not used:
                node.wipe()
            if node.try_to_start():
                node.kill()
            end_fault()
            node.start()
            job = node.join()
            assert restore_known(job) == ((0, 0) if used else None)
            save_known(job, 0)
            job.backup(2).__enter__().path.joinpath("leftover").touch()
            node.kill()
            node.end_workers()
