"""Fails on a C module that uses a layer above its own, or that is part of a circle.

A module is a source file with its header. It uses the modules whose headers it includes, and those
whose functions it names, wherever they are declared. Each program lists its folders in a
layers.txt, lowest first.

Usage: layers.py [FOLDER]...    to report on those folders alone
"""

import graphlib
import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
SHARED = ["proto", "common"]
# Each may use the shared folders, and all of the programs that are named beside it.
PROGRAMS = {"daemon": [], "client/lib": [], "client/cli": ["client/lib"]}

INCLUDE = re.compile(r'^#include "(.+)\.h"', re.MULTILINE)
COMMENT_OR_STRING = re.compile(r"""/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
# clang-format puts a function's name in an unindented line, and its brace in a line of its own.
FUNCTION = re.compile(r"^(?![\s#])([^;{}]*?)(\w+)\([^;{}]*\)\n{", re.MULTILINE)
NAME = re.compile(r"(?<![\w.>])\w+")


def layers_of(program):
    lines = (SOURCE / program / "layers.txt").read_text().splitlines()
    names = [line.split()[0] for line in lines if re.match(r"[\w.]", line)]
    return [(Path(program) / name).as_posix() for name in names]


def read_modules(folders):
    modules = {}
    for folder in folders:
        for path in sorted((SOURCE / folder).rglob("*.[ch]")):
            name = path.relative_to(SOURCE).with_suffix("").as_posix()
            modules[name] = modules.get(name, "") + path.read_text()
    return modules


def find_uses(modules):
    code = {name: COMMENT_OR_STRING.sub("", text) for name, text in modules.items()}
    functions = {name: FUNCTION.findall(text) for name, text in code.items()}
    owners = {
        function: name
        for name in modules
        for prefix, function in functions[name]
        if "static" not in prefix.split() and re.fullmatch(r"[a-z]\w*_\w+", function)
    }
    uses = {}
    for name, text in modules.items():
        own = {function for _, function in functions[name]}
        named = {owners[word] for word in set(NAME.findall(code[name])) - own if word in owners}
        included = {header for header in INCLUDE.findall(text) if (SOURCE / f"{header}.h").exists()}
        uses[name] = (named | included) - {name}
    return uses


def circles(uses):
    uses = {name: set(used) for name, used in uses.items()}
    while True:
        try:
            graphlib.TopologicalSorter(uses).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            yield circle
            uses[circle[0]].remove(circle[1])
        else:
            return


def folder_of(module):
    return module.rpartition("/")[0]


def faults(program):
    below = PROGRAMS[program]
    layers = SHARED + [layer for name in [*below, program] for layer in layers_of(name)]
    uses = find_uses(read_modules([*SHARED, *below, program]))
    for name, used in uses.items():
        if folder_of(name) not in layers:
            yield f"{name} is in no folder of {program}/layers.txt"
            continue
        allowed = layers[: layers.index(folder_of(name)) + 1]
        for other in sorted(used):
            if folder_of(other) not in allowed:
                yield f"{name} uses {other}, which is not in its layer or below"
    for circle in circles(uses):
        yield f"{' -> '.join(circle)} is a circle"


def main():
    found = {fault for program in PROGRAMS for fault in faults(program)}
    shown = sorted(fault for fault in found if fault.startswith(tuple(sys.argv[1:]) or ""))
    for fault in shown:
        print(fault, file=sys.stderr)
    return 1 if shown else 0


if __name__ == "__main__":
    sys.exit(main())
