"""Builds the Containerfile's images, on a base from debootstrap, with no registry."""

import json
import platform

from harness import SOURCE, succeed
from tools import DEBIAN, LONG_TIMEOUT

# The mounts give buildah its libraries, and take what it would leave on the machine.
_PRIVATELY = """
    mount -t overlay -o "lowerdir=$0:/usr" overlay /usr
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /var/lib
    exec "$@"
"""


def privately(*command):
    prefix = ("unshare", "--mount", "sh", "-ec", _PRIVATELY, DEBIAN)
    return succeed(*prefix, *command, timeout=LONG_TIMEOUT).strip()


def make_debian(root):
    """This machine's release, from wherever its apt takes that."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    wanted = (f"Release: {release}", "Component: main", "Identifier: Packages")
    mirrors = succeed(
        "apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", *wanted
    )
    privately("debootstrap", "--variant=minbase", release, root, mirrors.split()[0])
    (root / "etc/apt/apt.conf.d/host").write_text(succeed("apt-config", "dump", "Acquire"))
    (root / "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")
    succeed("chroot", root, "apt-get", "clean")


class Builder:
    def __init__(self, directory):
        self.directory = directory
        policy = directory / "policy.json"
        policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
        self._policy = f"--signature-policy={policy}"

    def _buildah(self, *arguments):
        storage = (f"--root={self.directory}/storage", f"--runroot={self.directory}/run")
        return privately("buildah", *storage, "--storage-driver=overlay", *arguments)

    def from_files(self, name, source, destination, *entrypoint):
        container = self._buildah("from", self._policy, "scratch")
        self._buildah("copy", container, source, destination)
        self._buildah("config", f"--entrypoint={json.dumps(entrypoint)}", container)
        self._buildah("commit", self._policy, "--rm", container, name)

    def from_source(self, name, base, *options):
        self._buildah(
            *("build", self._policy, "--isolation=chroot", "--layers", "--pull-never"),
            *(f"--file={SOURCE}/kubernetes/Containerfile", f"--build-arg=BASE={base}"),
            *(f"--tag={name}", *options, SOURCE),
        )

    def export(self, name, archive):
        self._buildah("push", self._policy, name, f"docker-archive:{archive}:{name}")
        return archive


def build(directory, version):
    """Gives their archives: the daemon's, the example's, and that of a pod's first process."""
    builder = Builder(directory)
    make_debian(directory / "debian")
    builder.from_files("base", directory / "debian", "/")
    names = (f"epochd:{version}", f"epochd-example:{version}", "pause:test")
    builder.from_source(names[0], "base")
    builder.from_source(names[1], "base", "--target=example")
    builder.from_files(names[2], DEBIAN / "bin/catatonit", "/pause", "/pause", "-P")
    return [builder.export(name, directory / f"{name.split(':')[0]}.tar") for name in names]
