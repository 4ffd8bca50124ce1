"""Fails on a C module that uses a layer above its own, or that is part of a circle.

A module is a source file with its header. It uses the modules whose headers it includes, and those
whose functions it names, wherever they are declared. Each program lists its folders in a
layers.txt, lowest first. A line `never A B C` there forbids A to use B or C, though they are lower.
In such a line, a folder includes its subfolders.

Usage: layers.py [FOLDER]...    to report on those folders alone
"""

import graphlib
import itertools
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


def read_lines(program):
    """The words of each line of its layers.txt that is neither a comment nor indented."""
    lines = (SOURCE / program / "layers.txt").read_text().splitlines()
    return [line.partition("#")[0].split() for line in lines if re.match(r"[\w.]", line)]


def path_of(program, folder):
    return folder if folder in SHARED else (Path(program) / folder).as_posix()


def layers_of(program):
    return [path_of(program, first) for first, *_ in read_lines(program) if first != "never"]


def bans_of(program):
    """For each `never` line, the folder that it binds and then those that it forbids."""
    lines = (rest for first, *rest in read_lines(program) if first == "never")
    return [[path_of(program, folder) for folder in folders] for folders in lines]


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


def is_within(folder, top):
    return Path(folder).is_relative_to(top)


def broken_bans(program, layers, uses):
    for ban in bans_of(program):
        if len(ban) < 2:
            yield f"{program}/layers.txt has a `never` line with fewer than two folders"
            continue
        for top in ban:
            if not any(is_within(layer, top) for layer in layers):
                yield f"{program}/layers.txt has {top} in a `never` line, but lists no such folder"
        bound, *forbidden = ban
        for name in (name for name in uses if is_within(folder_of(name), bound)):
            for other, top in itertools.product(uses[name], forbidden):
                if is_within(folder_of(other), top) and not is_within(folder_of(other), bound):
                    yield f"{name} uses {other}, but {bound} may never use {top}"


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
    yield from broken_bans(program, layers, uses)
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
