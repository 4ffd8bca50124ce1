"""The licence notices of what the manylinux wheel carries, from the packages that it came in."""

import json
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

PREFACE = """\
This wheel carries software by others, under the licences below. They do not apply to epochd itself.

The shared libraries are in lib/, where you may replace them. The source of each, with its patches
and its build recipe, is published by conda-forge or Debian under the name and version given here.
"""
# SQLite is in the public domain.
WITHOUT_TEXT = {"blessing"}


def for_files(files: dict[str, Path], toolchain: Path) -> str:
    """`files` has the name of each, and where it was taken from."""
    packages = [json.loads(path.read_text()) for path in toolchain.glob("conda-meta/*.json")]
    owners = {(toolchain / name).resolve(): one for one in packages for name in one["files"]}
    names: dict[str, list[str]] = {}
    for name, file in sorted(files.items()):
        owner = owners.get(file.resolve())
        notice = from_conda(owner) if owner else from_debian(file.resolve())
        names.setdefault(notice, []).append(name)
    sections = (f"{'=' * 100}\nCovers: {' '.join(names[notice])}\n{notice}" for notice in names)
    return "\n".join((PREFACE, *sections))


def from_conda(package: dict[str, str]) -> str:
    directory = Path(package["extracted_package_dir"], "info/licenses")
    texts = sorted(path for path in directory.rglob("*") if path.is_file())
    if not texts and package["license"] not in WITHOUT_TEXT:
        raise SystemExit(f"there is no licence in {directory}; remove build/toolchain and retry")
    origin = "{name} {version} {build} from conda-forge\nLicence: {license}".format_map(package)
    return describe(origin, texts)


def from_debian(file: Path) -> str:
    package = ask_dpkg("--search", file).partition(":")[0]
    source = ask_dpkg("--show", "--showformat=${source:Package} ${source:Version}\n", package)
    notice = Path("/usr/share/doc", package, "copyright")
    cited = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text())
    return describe(f"{source} from Debian", [notice, *map(Path, sorted(set(cited)))])


def ask_dpkg(*arguments: str | Path) -> str:
    return subprocess.check_output(["dpkg-query", *arguments], text=True).splitlines()[0]


def describe(origin: str, texts: Iterable[Path]) -> str:
    return "\n\n".join((f"Package: {origin}", *(path.read_text() for path in texts)))
