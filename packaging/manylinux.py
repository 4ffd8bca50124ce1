"""Compiles for glibc 2.28, and puts the libraries that the programs need beside them.

The library shares its process with Python's OpenSSL, and whatever else the program loads. So it has
its own linked in and hidden. Jansson has no archive that could be, and gets a name of its own.
"""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import notices
import programs

MACHINE = platform.machine()
PLATFORM = f"manylinux_2_28_{MACHINE}"
HOST = f"{MACHINE}-conda-linux-gnu"
JANSSON = "libjansson-epochd.so"

# conda-forge lacks these, or their archives. Its xxHash does not choose vector code at run time.
DEBIAN_HEADERS = "ini.h nanopb pb*.h protobuf-c systemd utf8proc.h uthash.h xxh*.h"
DEBIAN_LIBRARIES = "libinih.a libprotobuf-c.a libprotobuf-nanopb.a libutf8proc.a libxxhash.*"

# For each group in configure.ac.
LIBS = {
    "COMMON": "-lssl -lcrypto -lutf8proc -ljansson-epochd",
    "CORE": "-lprotobuf-c -lxxhash",
    "CLIENT": "-lxxhash",
    "DAEMON": "-lacl -lexpat -lz -luv -lsqlite3 -linih -l:libsystemd.so.0 -lcurl -lmicrohttpd",
    "HTTP": "-lmicrohttpd",
}


def compile_into(native: Path, build: Path, toolchain: Path) -> None:
    extra = build.with_name("extra")
    take_from_debian(extra)
    # The library's link looks here first, and finds no shared libraries beside the archives.
    (extra / "static").mkdir()
    for archive in toolchain / "lib/libssl.a", toolchain / "lib/libcrypto.a", extra / "libxxhash.a":
        (extra / "static" / archive.name).symlink_to(archive)
    patchelf = toolchain / "bin/patchelf"
    jansson = toolchain / "lib/libjansson.so"
    programs.run(patchelf, "--set-soname", JANSSON, "--output", extra / JANSSON, jansson)

    built = programs.compile_into(native, build, configure_options(toolchain, extra))
    (native / "lib").mkdir()
    shared = {library for file in built for library in needed_by(file, toolchain, extra)}
    for library in shared:
        shutil.copy(library, native / "lib")
    for file in built:
        # Unlike a RUNPATH, this comes before LD_LIBRARY_PATH.
        programs.run(patchelf, "--force-rpath", "--set-rpath", "$ORIGIN/lib", file)

    linked_in = {*extra.rglob("*.a"), extra / "uthash.h"}
    origins = {path.name: path for path in shared | linked_in} | {JANSSON: jansson}
    (native / "NOTICES").write_text(notices.for_files(origins, toolchain))


def take_from_debian(extra: Path) -> None:
    """Only these, so that the compiler sees nothing else of this machine's."""
    extra.mkdir()
    for directory, patterns in (
        ("/usr/include", DEBIAN_HEADERS),
        (f"/usr/lib/{MACHINE}-linux-gnu", DEBIAN_LIBRARIES),
    ):
        for pattern in patterns.split():
            for path in Path(directory).glob(pattern):
                (extra / path.name).symlink_to(path)


def configure_options(toolchain: Path, extra: Path) -> list[str]:
    return [
        *(["--enable-werror"] if os.environ.get("CI") else []),
        f"CC={toolchain}/bin/{HOST}-gcc --sysroot={toolchain}/{HOST}/sysroot",
        # OpenSSL's archive has a tls_free too.
        "CPPFLAGS=-Dtls_free=our_tls_free -D_FORTIFY_SOURCE=2"
        f" -isystem {extra} -isystem {toolchain}/include",
        f"CFLAGS=-O2 -fPIE -ffile-prefix-map={programs.SOURCE}/=",
        f"LDFLAGS=-L{extra} -L{toolchain}/lib -Wl,-rpath-link,{toolchain}/lib"
        " -pie -Wl,-s,--as-needed,-z,relro,-z,now",
        f"LIBEPOCHD_LDFLAGS=-L{extra}/static",
        # With both variables of a group set, configure does not ask pkg-config.
        *(f"{group}_CFLAGS=-pthread" for group in LIBS),
        *(f"{group}_LIBS={flags}" for group, flags in LIBS.items()),
    ]


def needed_by(file: Path, toolchain: Path, extra: Path) -> set[Path]:
    """All but glibc's. It asks the loader of glibc 2.28, which fails if any needs a later one."""
    glibc = toolchain / HOST / "sysroot/lib64"
    (loader,) = glibc.glob("ld-linux-*")
    search = ("--inhibit-cache", "--library-path", f"{glibc}:{extra}:{toolchain}/lib")
    listing = subprocess.check_output([loader, *search, "--list", file], text=True)
    found = map(Path, re.findall(r"=> (\S+)", listing))
    return {path for path in found if path.parent != glibc}
