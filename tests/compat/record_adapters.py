"""Exports what each adapter saves into a release's directory. It needs the frameworks."""

import os
import runpy
import shutil
import sys
from pathlib import Path

from harness import Node, scratch_directory


def main(release):
    os.environ["KERAS_BACKEND"] = "torch"
    exports = release / "adapters"
    if exports.exists():
        shutil.rmtree(exports)
    for name, save in runpy.run_path(str(release / "adapters.py")).items():
        if name.startswith("save_"):
            with scratch_directory() as scratch, Node(scratch) as node:
                save(node.socket)
                (saved,) = node.report("ls", "job")
                node.report("export", "job", saved["id"], exports / name.removeprefix("save_"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
