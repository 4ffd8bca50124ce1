"""Several real daemons, each with its own state directory and its own address on loopback."""

import contextlib
import itertools
import os

from harness import BUILD, Node, await_condition, restore, save, succeed, together

import epochd

NAMES = (
    "alpha",
    "beta",
    "gamma",
    "delta",
    "epsilon",
    "zeta",
    "eta",
    "theta",
    *map(str, range(9, 33)),
)
FAILURE_TIMEOUT = 3

_hosts = itertools.cycle(range(2, 255))


def own_address():
    """Test processes that run at the same time differ in their pids, and so in these."""
    pid = os.getpid()
    return f"127.{pid >> 8 & 255}.{pid & 255}.{next(_hosts)}:{7470 + (pid >> 16)}"


def keygen(path, *options):
    succeed(BUILD / "epochctl", "keygen", path, *options)
    return path


class Cluster:
    """By default the first node keeps the catalog. A placement gives each rank's node."""

    def __init__(self, directory, size=3, *, catalog=None, flags=(), environment=None):
        self.directory = directory
        self.key = keygen(directory / "key")
        self.catalog = catalog
        self.flags = flags
        self.environment = environment or {}
        self.nodes = []
        self._size = size
        self._resources = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            for _ in range(self._size):
                self.add()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        # pytest shows this only for a test that has failed.
        for node in self.nodes if "PYTEST_CURRENT_TEST" in os.environ else ():
            print(f"--- {node.name}\n{node.log[-4000:]}")
        self._resources.close()

    def __iter__(self):
        return iter(self.nodes)

    def add(self, *flags, address=None, state=None, command=(BUILD / "epochd",), waits=True):
        name = NAMES[len(self.nodes)]
        (self.directory / name).mkdir()
        node = Node(self.directory / name, name=name, state=state, command=command)
        node.environment = self.environment
        node.address = address or own_address()
        if not self.nodes:
            self._open_catalog(node)
        node.flags = (
            *("--listen", node.address, "--key-file", self.key, "--catalog", self.catalog),
            *("--failure-timeout", FAILURE_TIMEOUT, *self.flags, *flags),
        )
        self.nodes.append(self._resources.enter_context(node))
        # Returns once that node's membership has this one, too.
        for other in self.running() if waits else ():
            await_condition(lambda other=other: name in self.membership(other))
        return node

    def _open_catalog(self, head):
        """A node that does not listen opens a new catalog without waiting for others."""
        head.flags = (*self.flags, "--catalog", self.catalog or "embedded")
        with head:
            head.report("jobs")
        self.catalog = self.catalog or f"epochd://{head.address}"

    def running(self):
        return [node for node in self.nodes if node.process]

    def membership(self, node=None):
        return {row["name"]: row for row in (node or self.running()[0]).report("nodes")}

    def await_states(self, **states):
        """Until every running node sees the nodes of these names so, and all others up."""
        for node in self.running():
            await_condition(
                lambda node=node: all(
                    row["state"] == states.get(name, "up")
                    for name, row in self.membership(node).items()
                )
            )

    def replace(self, *nodes):
        for node in nodes:
            node.wipe()
        for node in nodes:
            node.start()
        self.await_states()

    def join_all(self, placement=None, name="job", **options):
        placement = placement or self.nodes
        options = {"world_size": len(placement), "copies": None} | options
        return together(
            range(len(placement)), lambda rank: placement[rank].join(name, rank=rank, **options)
        )

    def fill(self, epochs, placement=None, **options):
        jobs = self.join_all(placement, **options)
        for epoch in epochs:
            together(jobs, lambda job, epoch=epoch: save(job, epoch))
        together(jobs, epochd.Job.close)

    def restored(self, placement=None, **options):
        jobs = self.join_all(placement, **options)
        (epoch,) = set(together(jobs, restore))
        together(jobs, epochd.Job.close)
        return epoch

    def workers(self, placement=None, options=""):
        placement = placement or self.nodes
        workers = [
            node.worker(EPOCHD_RANK=str(rank), EPOCHD_WORLD_SIZE=str(len(placement)))
            for rank, node in enumerate(placement)
        ]
        together(workers, lambda worker: worker.run(f"job = epochd.join('job', {options})"))
        return workers

    def checkpoints(self, name="job"):
        return self.running()[0].report("ls", name)

    def epochs(self, name="job"):
        return self.running()[0].epochs(name)

    def copies(self, part, checkpoint="*"):
        """The directories of that part on each node, by node."""
        pattern = f"users/*/jobs/*/{checkpoint}/{part}"
        return {node: found for node in self.nodes if (found := list(node.state.glob(pattern)))}

    def await_cleanup(self):
        def is_clean(node):
            listed = {
                f"{row['id']:08}-{row['attempt']}"
                for job in node.report("jobs")
                for row in node.report("ls", job["name"], "--all")
                if row["nodes"]
            }
            stored = {path.rsplit("/", 1)[1] for path in node.stored()}
            return stored <= listed and not node.temporary() and not node.slots()

        for node in self.running():
            await_condition(lambda node=node: is_clean(node))
