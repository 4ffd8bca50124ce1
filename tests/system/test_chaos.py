"""Workers and daemons of three nodes are killed at random, as they join, restore and save."""

import collections
import os
import random
import signal
import time
from pathlib import Path

import pytest
from cluster import Cluster
from harness import await_condition
from repeats import SEED, SOAKING, rounds

pytestmark = pytest.mark.soak

# Each rank is forked from a process that has its imports, and writes down what it is told.
TRAINER = """
import itertools, known_data

def train(journal, launch, rank):
    def note(*words):
        # A line that crossed a page could be read in half, or be cut there by a kill.
        line = " ".join(map(str, (launch, *words)))[:511].ljust(511)
        os.write(journal, line.encode() + b"\\n")

    try:
        note("started")
        job = epochd.join("job", rank=rank, world_size=3, launch_id=str(launch), timeout=20)
        note("joined")
        position = known_data.restore_known(job) or (-1, -1)
        note("restored", *position)
        # Every other launch stages. Its epochs are odd, and so snapshots.
        stages = launch % 2
        job.series("backup", keep=2, flush_seconds=0.2 if stages else None)
        for epoch in itertools.count(position[0] + 1 | stages, 1 + stages):
            known_data.hand_over_known(job, epoch, launch)
            note("handed", epoch, launch)
            if not stages or epoch % 16 == 1:
                job.wait()
                note("committed", epoch, launch)
    except Exception as error:
        note("failed", type(error).__name__, ascii(error))

def spawn(path, launch, rank):
    if pid := os.fork():
        return pid
    train(os.open(path, os.O_WRONLY | os.O_APPEND), launch, rank)
    os._exit(0)
"""
# A daemon that restarts removes the directories that its workers are writing to.
EXCUSABLE = {"PeerLost", "Unavailable", "Busy", "Fenced", "FileNotFoundError"}
FLAGS = ("--repair-after", "1s", "--failure-timeout", "1s", "--keep-in-memory", "1s")


class Training:
    def __init__(self, cluster):
        self.path = cluster.directory / "journal"
        self.path.touch()
        self.parents = [node.worker(OPENBLAS_NUM_THREADS="1") for node in cluster]
        for parent in self.parents:
            parent.run(TRAINER)
        self.ranks = []
        self.launch = self.offset = 0
        # The first includes what all ranks have handed over, which a lost daemon can take along.
        self.newest = self.certain = (-1, -1)
        self.failed = self.has_lost_a_daemon = False
        self.handed = collections.Counter()
        self.tally = collections.Counter()

    def stop(self):
        for parent, pid in self.ranks:
            os.kill(pid, signal.SIGKILL)
            parent.run(f"os.waitpid({pid}, 0)")
        self.ranks = []
        self.read()

    def relaunch(self, chance):
        self.stop()
        if not self.has_lost_a_daemon:
            whole = (position for position, ranks in self.handed.items() if ranks == 3)
            self.newest = max((self.newest, *whole))
        self.handed.clear()
        self.has_lost_a_daemon = False
        self.launch += 1
        self.floor, self.restored, self.failed = self.newest, set(), False
        for rank, parent in enumerate(chance.sample(self.parents, 3)):
            self.ranks.append((parent, parent.run(f"spawn('{self.path}', {self.launch}, {rank})")))

    def check(self, event, *words):
        self.tally[event if event != "failed" else words[0]] += 1
        if event == "failed":
            assert words[0] in EXCUSABLE, " ".join(words)
            self.failed = True
        elif event == "handed":
            self.handed[tuple(map(int, words))] += 1
        elif event in ("restored", "committed"):
            position = tuple(map(int, words))
            if event == "restored":
                self.restored.add(position)
                assert len(self.restored) == 1, "the ranks got different checkpoints"
                assert position >= self.floor, "a commit was lost"
            self.newest = max(self.newest, position)
            self.certain = max(self.certain, position)

    def read(self):
        with self.path.open() as journal:
            journal.seek(self.offset)
            for line in journal:
                self.check(*line.split()[1:])
                self.offset += len(line)
        return self.tally.total()

    def go_on(self, events):
        until = self.read() + events
        await_condition(lambda: self.read() >= until or self.failed)


def wreak_havoc(cluster, training, chance, kills, *, of_daemons):
    for _ in range(kills):
        if training.failed or not training.ranks:
            training.relaunch(chance)
        training.go_on(chance.randrange(30))
        # So that kills also fall between the events.
        time.sleep(chance.random() / 100)
        if of_daemons and chance.random() < 0.7:
            node = chance.choice(cluster.nodes)
            training.has_lost_a_daemon = True
            # The launch before this one may still be having its last save committed.
            if not training.restored:
                training.floor = training.newest = training.certain
            node.kill()
            node.start()
            training.tally["daemons killed"] += 1
        else:
            os.kill(chance.choice(training.ranks)[1], signal.SIGKILL)
            training.tally["workers killed"] += 1
            training.failed = True


def at_rest(cluster, training, chance):
    """After some commits: each node's descriptors, KiB of its own memory, and KiB of the rest."""
    goal = training.tally["committed"] + 12
    while training.tally["committed"] < goal:
        if training.failed:
            training.relaunch(chance)
        training.go_on(1)
    training.stop()
    cluster.await_states()
    cluster.await_cleanup()
    return [measure(node) for node in cluster]


def measure(node):
    process = Path(f"/proc/{node.process.pid}")
    status = dict(line.split(":") for line in (process / "status").read_text().splitlines())
    records = [*node.state.glob("catalog*"), *node.state.glob("marks/*/*")]
    return {
        "descriptors": len(list((process / "fd").iterdir())),
        "memory": int(status["RssAnon"].split()[0]),
        "records": sum(path.stat().st_size for path in records) // 1024,
    }


def test_every_restore_is_right_and_nothing_piles_up(scratch, record_property):
    chance = random.Random(SEED)
    kills = rounds(20, 2000)
    with Cluster(scratch, flags=FLAGS) as cluster:
        training = Training(cluster)
        try:
            wreak_havoc(cluster, training, chance, kills * 7 // 10, of_daemons=True)
            # A daemon that is killed can show no leak, so from here on they are spared.
            wreak_havoc(cluster, training, chance, kills // 10, of_daemons=False)
            early = at_rest(cluster, training, chance)
            wreak_havoc(cluster, training, chance, kills * 2 // 10, of_daemons=False)
            late = at_rest(cluster, training, chance)
        finally:
            training.stop()
        assert all(row["ok"] for row in cluster.nodes[0].report("verify", "job"))
        for node, before in zip(cluster, early, strict=True):
            most = before["descriptors"] + 2
            await_condition(lambda node=node, most=most: measure(node)["descriptors"] <= most)
            assert measure(node)["records"] <= before["records"] + 32
            # Threads start as they are needed, and the sanitizers hold on to what is freed.
            assert not SOAKING or measure(node)["memory"] <= 2 * before["memory"]
    record_property("events", sorted(training.tally.items()))
    record_property("at rest", (early, late))
