"""kubernetes/example/job.yaml, as it runs in a namespace of its own."""

import json
import re

from harness import SOURCE
from kube import eventually, has_condition

FILE = SOURCE / "kubernetes/example/job.yaml"
INDEX = "batch.kubernetes.io/job-completion-index"
UID = 1000
RANKS = (0, 1)


def epochctl(kubernetes, *arguments):
    """The report of any one daemon."""
    command = ("exec", "daemonset/epochd", "--", "epochctl", *arguments, "--json")
    return json.loads(kubernetes.kubectl(*command))


class ExampleJob:
    def __init__(self, kubernetes, namespace):
        self._kubernetes = kubernetes
        self._scope = f"--namespace={namespace}"
        self.name = f"{namespace}/example"
        kubernetes.kubectl("create", "namespace", namespace)
        eventually(lambda: kubernetes.get("serviceaccounts", self._scope))

    def kubectl(self, *arguments):
        return self._kubernetes.kubectl(self._scope, *arguments)

    def apply(self):
        self.kubectl("apply", "--filename", FILE)

    def delete(self):
        """Returns when its pods have gone."""
        self.kubectl("delete", "--filename", FILE, "--cascade=foreground", "--ignore-not-found")

    def pods(self, rank):
        """Oldest first."""
        order = "--sort-by=metadata.creationTimestamp"
        return self._kubernetes.get("pods", self._scope, f"--selector={INDEX}={rank}", order)

    def pod_name(self, rank, which=-1):
        return self.pods(rank)[which]["metadata"]["name"]

    def log(self, rank, which=-1):
        return self.kubectl("logs", self.pod_name(rank, which), "--container=train")

    def row(self):
        """Its row of `epochctl jobs`, or none."""
        rows = epochctl(self._kubernetes, "jobs")
        return next((row for row in rows if row["name"] == self.name), {})

    def show(self):
        return epochctl(self._kubernetes, "show", self.name, f"--user={UID}")

    def await_save(self):
        eventually(lambda: self.row().get("saved_step"))

    def await_end(self):
        """Gives the Job's status."""

        def ended():
            (job,) = self._kubernetes.get("jobs", self._scope)
            assert not has_condition(job, "Failed"), job["status"]
            return has_condition(job, "Complete") and job["status"]

        return eventually(ended)

    def first_steps(self):
        """Of each rank's last pod."""
        return [int(re.search(r"starts at step (\d+)", self.log(rank))[1]) for rank in RANKS]

    def digests(self):
        return [re.search(r"ends with (\w{64})", self.log(rank))[1] for rank in RANKS]

    def stopped_after(self, rank):
        """The step, by its first pod."""
        return int(re.search(r"has saved step (\d+), and stops", self.log(rank, 0))[1])
