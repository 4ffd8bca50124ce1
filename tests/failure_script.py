"""Launches that fail at known times, with an account of their own of what that costs."""

import collections
import time

from harness import await_condition, run_on_all

# Longer than the tolerance, so that a figure which leaves one out is wrong.
PAUSE = 2.5
TOLERANCE = 2


def let_time_pass():
    """This is the training, or the outage, that is to be measured."""
    time.sleep(PAUSE)


class Script:
    """One job. Its processes are started ahead, so that no slow import counts as time down."""

    def __init__(self, name, placement, launches):
        self.name, self.truth = name, collections.Counter()
        self._spare = [
            [
                node.worker(EPOCHD_RANK=str(rank), EPOCHD_WORLD_SIZE=str(len(placement)))
                for rank, node in enumerate(placement)
            ]
            for _ in range(launches)
        ]
        run_on_all([worker for workers in self._spare for worker in workers], "None")
        self._failed_at = None

    def launch(self, allocation="7"):
        self.workers = self._spare.pop()
        run_on_all(self.workers, f"os.environ['SLURM_JOB_ID'] = {allocation!r}")
        run_on_all(self.workers, f"job = epochd.join({self.name!r})")
        if self._failed_at:
            self.truth["down_seconds"] += time.time() - self._failed_at
        run_on_all(self.workers, "job.restore(); step = job.resume_at.step")
        self._kept_at = time.time()

    def train_and_save(self):
        self._kept_at = time.time()
        run_on_all(self.workers, "step += 10; save(job, 0, step=step)")

    def note_failure(self):
        self._failed_at = time.time()
        self.truth["failures"] += 1
        self.truth["lost_seconds"] += self._failed_at - self._kept_at

    def kill(self, rank, observer):
        """The others follow, as under a launcher."""
        self.note_failure()
        self.workers[rank].kill()
        await_condition(lambda: self.row(observer)["workers"] == len(self.workers) - 1)
        for worker in self.workers:
            worker.kill()
        await_condition(lambda: self.row(observer)["state"] == "stopped")

    def row(self, node):
        (row,) = node.report("jobs", self.name)
        return row

    def matches(self, report):
        (row,) = (row for row in report["jobs"] if row["name"] == self.name)
        return row["failures"] == self.truth["failures"] and all(
            abs(row[key] - self.truth[key]) < TOLERANCE for key in ("lost_seconds", "down_seconds")
        )


def run_failures(cluster):
    """Kills on gamma, a crash loop on alpha, and an outage of beta. Gives the three jobs."""
    alpha, beta, gamma = cluster
    killed = Script("killed", [alpha, gamma], 3)
    looping = Script("looping", [alpha], 5)
    cut_off = Script("cut off", [beta], 2)

    cut_off.launch()
    cut_off.train_and_save()
    for _ in range(2):
        killed.launch()
        killed.train_and_save()
        let_time_pass()
        killed.kill(1, alpha)
    cut_off.note_failure()
    beta.kill()
    cut_off.workers[0].kill()
    for _ in range(5):
        looping.launch()
        looping.kill(0, alpha)
    let_time_pass()
    beta.start()
    for script in (killed, cut_off):
        script.launch()
        script.train_and_save()
    return killed, looping, cut_off
