"""A daemon that cannot see its workers' processes, as in a pod of its own."""

import pytest
from harness import BUILD, Node

import epochd


@pytest.mark.root
def test_a_rank_outside_the_daemons_pid_namespace_is_named_with_its_node_and_pid(scratch):
    with Node(scratch, command=("unshare", "--pid", "--kill-child", BUILD / "epochd")) as node:
        try:
            (worker,) = node.workers(1)
            (rank,) = node.report("show", "job")["ranks"]
            assert (rank["node"], rank["pid"]) == ("alpha", worker.pid)
            with pytest.raises(epochd.Busy, match=f"pid {worker.pid} on node alpha"):
                node.join()
        finally:
            # unshare passes no SIGTERM on.
            node.kill()
