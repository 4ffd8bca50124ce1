"""A staged snapshot of 1 GiB at every step."""

from harness import Node, scratch_directory
from measure import GIB, THREADS, huge_pages, interleaved, make_state, plain_copy, report
from saves import running_peers


def with_all_cores_busy(node):
    names = ("Machine", "EpochdStaged", "Dlrover")
    with running_peers(node, names, GIB) as ask:
        lost = interleaved(5, **{name: ask(name, "when_staging") for name in names})
    figure, ours = "compute lost for a staged step", lost["EpochdStaged"]
    report(figure, ours, "a plain copy", lost["Machine"], 1.2)
    report(figure, ours, "DLRover", lost["Dlrover"], 1)


def with_a_spare_core(node):
    whole, target = make_state(GIB)[0], huge_pages(GIB)
    copy = interleaved(5, copy=lambda: plain_copy(whole, target, THREADS))["copy"]
    with running_peers(node, ["EpochdStaged"], GIB, OPENBLAS_NUM_THREADS="1") as ask:
        step = ask("EpochdStaged", "with_overlap", 20 * copy, 15)()
    report("a step with a save beside it", step["save"], "with none", step["none"], 1.01)


def main():
    for part in (with_all_cores_busy, with_a_spare_core):
        with scratch_directory() as scratch, Node(scratch) as node:
            part(node)
