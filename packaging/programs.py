"""Compiles the library and both programs."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
# Each target of make, and the file that it gives.
TARGETS = {"libepochd.la": ".libs/libepochd.so.0", "epochd": "epochd", "epochctl": "epochctl"}
# What must be there before configure can name the rest, and its Debian package.
AUTOTOOLS = {
    "autoreconf": "autoconf",
    "automake": "automake",
    "libtoolize": "libtool",
    "pkg-config": "pkg-config",
}


def run(*command: str | Path, cwd: Path | None = None) -> None:
    """Fails with no traceback, so that the command's own message is the last that pip shows."""
    if subprocess.run(command, cwd=cwd, check=False).returncode != 0:
        raise SystemExit(f"{Path(command[0]).name} has failed")


def require(tools: dict[str, str]) -> None:
    if lacking := {tool: package for tool, package in tools.items() if not shutil.which(tool)}:
        raise SystemExit(
            f"the build lacks {', '.join(lacking)}.\n"
            f"On Debian: apt install {' '.join(lacking.values())}"
        )


def compile_into(native: Path, build: Path, options: Sequence[str] = ()) -> list[Path]:
    """`options` are for configure. Gives the three files."""
    has_configure = (SOURCE / "configure").exists()
    compiler = shlex.split(os.environ.get("CC") or "gcc")[0]
    require({compiler: "gcc libc6-dev", "make": "make"} | ({} if has_configure else AUTOTOOLS))
    if not has_configure:
        (SOURCE / "m4").mkdir(exist_ok=True)
        run("autoreconf", "--install", cwd=SOURCE)

    build.mkdir()
    flags = f"CFLAGS={os.environ.get('CFLAGS', '-O2')}"
    quick = ("--quiet", "--disable-man", "--disable-dependency-tracking")
    run(SOURCE / "configure", *quick, flags, *options, cwd=build)
    make = ("make", "--silent", f"-j{len(os.sched_getaffinity(0))}")
    run(*make, "messages", cwd=build)
    run(*make, *TARGETS, cwd=build)
    return [Path(shutil.copy(build / file, native)) for file in TARGETS.values()]
