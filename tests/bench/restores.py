"""A restore of 1 GiB into existing tensors, from the page cache."""

import torch
from harness import Node, scratch_directory
from measure import GIB, interleaved, make_state, report, timed
from safetensors.torch import load_file, save_file


def main():
    tensors = {name: torch.tensor(array) for name, array in make_state(GIB)[1].items()}
    with scratch_directory() as scratch, Node(scratch) as node:
        save_file(tensors, scratch / "plain")
        job = node.join()
        job.snapshot(0, tensors)

        def ours():
            saved = []
            verify = timed(lambda: saved.append(job.restore()))
            return {"verify": verify, "all": verify + timed(saved[0].read_into, tensors)}

        def theirs():
            for name, tensor in load_file(scratch / "plain").items():
                tensors[name].copy_(tensor)

        found = interleaved(9, ours=ours, theirs=lambda: timed(theirs))
    report("verified restore", found["ours"]["all"], "safetensors", found["theirs"], 1.5)
    print(f"of which verifying: {found['ours']['verify']:.0f} ms")
