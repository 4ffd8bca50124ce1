"""All that this build offers by name, a line for each fact. A later one must have these lines too.

A line "SUBJECT requires X" is the other way round: a later build may drop it, but may not add one.
The protobuf schema shares names.txt with these lines, and has other rules: see schema.py.
"""

import ast
import builtins
import functools
import json
import re
import urllib.request

from cluster import own_address
from harness import (
    BUILD,
    SOURCE,
    TEST_TIMEOUT,
    Node,
    await_condition,
    hand_over,
    save,
    succeed,
    together,
)

import epochd

HEADER = SOURCE / "client/include/epochd.h"
PACKAGE = SOURCE / "client/python/epochd"


def header():
    """What a program compiles into itself, and the library's debug information may not show."""
    text = succeed("cpp", "-P", "-dD", HEADER)
    for name, value in re.findall(r"^#define (EPOCHD_\w+) (.+)", text, re.MULTILINE):
        if value.startswith("{"):
            items = enumerate(value.strip("{}").split(","))
            yield from (f"{name}[{index}] = {item.strip()}" for index, item in items)
        else:
            yield f"{name} = {value}"
    for name, body in re.findall(r"enum (epochd_\w+) {(.*?)}", text, re.DOTALL):
        yield from (f"{name} has {item.strip()}" for item in body.split(",") if item.strip())
    for name, body in re.findall(r"struct (epochd_\w+) {(.*?)}", text, re.DOTALL):
        members = [" ".join(member.split()) for member in body.split(";")[:-1]]
        yield name
        yield from (f"{name}[{index}] {member}" for index, member in enumerate(members))
        if members[0] != "size_t size":
            yield f"{name} requires {len(members)} members"


@functools.cache
def module_tree(module):
    """The adapters could not be imported without their frameworks."""
    path = PACKAGE.parent.joinpath(*module.split("."))
    return ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    )


def definition(module, name):
    """The class or function that has this name in the module, and where it is, or None."""
    tree = module_tree(module)
    # Overloads come before the function itself.
    for node in reversed(tree.body):
        if getattr(node, "name", None) == name:
            return module, node
    for node in ast.walk(tree):
        is_ours = isinstance(node, ast.ImportFrom) and node.module.startswith("epochd.")
        if is_ours and name in (alias.name for alias in node.names):
            return definition(node.module, name)
    return None


def signature(name, function, *, is_method=False):
    spec = function.args
    positional = [*spec.posonlyargs, *spec.args][is_method:]
    defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults + spec.kw_defaults
    yield name
    for index, (argument, default) in enumerate(
        zip(positional + spec.kwonlyargs, defaults, strict=True)
    ):
        value = f"={ast.unparse(default)}" if isinstance(default, ast.Constant) else ""
        place = f" at {index}" if argument in positional else ""
        yield f"{name} takes {argument.arg}{value}{place}"
        yield from [f"{name} requires {argument.arg}"] if default is None else []
    yield from [f"{name} takes *"] if spec.vararg else []
    yield from [f"{name} takes **"] if spec.kwarg else []


def class_and_bases(module, node):
    """The class and its bases, nearest first. One from outside the package is only a name."""
    yield node
    for base in map(ast.unparse, node.bases):
        found = definition(module, base)
        yield from class_and_bases(*found) if found else [base]


def class_names(name, module, node, exported):
    classes = [item for item in class_and_bases(module, node) if not isinstance(item, str)]
    foreign = [item for item in class_and_bases(module, node) if isinstance(item, str)]
    bases = [item.name for item in classes[1:] if item.name in exported]
    yield name
    yield from (f"{name} is {base}" for base in bases + foreign if base in bases + dir(builtins))
    # Users make a plug-in, and its framework calls its methods. The package makes other objects.
    is_plugin = any(base not in (*dir(builtins), "NamedTuple") for base in foreign)
    members = {}
    for member in (member for item in reversed(classes) for member in item.body):
        if isinstance(member, ast.AnnAssign | ast.FunctionDef):
            members[member.name if hasattr(member, "name") else member.target.id] = member
    if "._" in module and not is_plugin:
        members.pop("__init__", None)
    for key, member in members.items():
        if key != "__init__" and (is_plugin or re.match(r"_[^_]|__repr__", key)):
            continue
        if isinstance(member, ast.FunctionDef) and not (member.decorator_list or key == "__exit__"):
            yield from signature(f"{name}.{key}", member, is_method=True)
        else:
            yield f"{name}.{key}"


def python():
    adapters = [f"epochd.{path.parent.name}" for path in PACKAGE.glob("[!_]*/__init__.py")]
    for prefix in ("epochd", *adapters):
        (exported,) = (
            ast.literal_eval(node.value)
            for node in module_tree(prefix).body
            if ast.unparse(node).startswith("__all__ =")
        )
        for name in exported:
            module, node = definition(prefix, name)
            if isinstance(node, ast.ClassDef):
                yield from class_names(f"{prefix}.{name}", module, node, exported)
            else:
                yield from signature(f"{prefix}.{name}", node)


def flags_of(*command):
    text = succeed(BUILD / command[0], *command[1:], "--help")
    for usage in re.findall(r"^  (-.*?)(?:  |$)", text, re.MULTILINE):
        for flag, value in re.findall(r"(-[\w-]+)( [A-Z])?", usage):
            yield f"{flag} VALUE" if value else flag


def flags():
    common = {*flags_of("epochctl")}
    yield from (f"epochd {flag}" for flag in flags_of("epochd"))
    yield from (f"epochctl {flag}" for flag in common)
    usage = succeed(BUILD / "epochctl", "--help")
    for command in re.findall(r"^  ([a-z][a-z-]*) ", usage, re.MULTILINE):
        own = {*flags_of("epochctl", command)} - common
        yield from (f"epochctl {command} {flag}" for flag in own)


def fields(path, value):
    kinds = {bool: "boolean", int: "integer", float: "real", str: "string"}
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(f"{path}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields(f"{path}[]", inner)
    yield path
    # The user who runs this may have no name.
    if type(value) in kinds and not path.endswith(".user"):
        yield f"{path} is {kinds[type(value)]}"


def metrics(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/metrics", timeout=TEST_TIMEOUT) as response:
        page = response.read().decode()
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", page, re.MULTILINE):
        yield f"{name} {kind}"
    for name, labels in re.findall(r"^(\w+)({.*}) ", page, re.MULTILINE):
        yield name + re.sub(r'(uid|job_name|version)="[^"]*"', r"\1", labels)


def reports(scratch):
    """epochctl's JSON and the metrics, of a job that has something to show in most fields."""
    address = own_address()
    quotas = ("--user-disk", "1G", "--user-snapshot-memory", "1G", "--domain", "rack")
    with Node(scratch, flags=("--metrics", address, "--metrics-labels", "jobs", *quotas)) as node:

        def report(name, *arguments):
            done = node.ctl(*name.split(), *arguments, "--json")
            assert done.returncode == 0, done.stderr
            return [*fields(f"epochctl {name} gives $", json.loads(done.stdout))]

        def save_when_asked(job):
            steps = iter(range(1, 10**9))
            step = await_condition(lambda: job.should_save(2, at := next(steps)) and at)
            save(job, 2, step=step)
            if job.should_stop:
                job.close()

        node.fill([0])
        jobs = node.join_all(2, fingerprint="f00d", keep=9)
        together(jobs, lambda job: job.restore(shards=[0]))
        together(jobs, lambda job: save(job, 1, step=1, metrics={"loss": 0.5}))
        hand_over(jobs[0], 1, step=2)
        await_condition(lambda: node.report("show", "job")["waiting"])
        for name in ("ping", "status", "jobs", "top", "nodes"):
            yield from report(name)
        for name in ("ls", "show", "verify", "wait"):
            yield from report(name, "job")
        yield from metrics(address)
        hand_over(jobs[1], 1, step=2)
        together(jobs, epochd.Job.close)

        for name in ("backup", "stop"):
            with node.join(name) as job:
                asking = functools.partial(report, name, name)
                yield from together(
                    [asking, functools.partial(save_when_asked, job)], lambda act: act()
                )[0]
        for name in ("pin", "unpin", "rollback"):
            yield from report(name, "job", 2)
        yield from report("export", "job", scratch / "out/ckpt")
        yield from report("ls --dir", scratch / "out")
        yield from report("import", "copy", scratch / "out/ckpt")
        yield from report("rebuild")
        yield from report("delete-backup", "job")
        yield from report("rm", "copy")
        yield from report("drain", "--undo", "alpha")
        yield from report("keygen", scratch / "key")


def offered(scratch):
    return {*header(), *python(), *flags(), *reports(scratch)}


def describe_abi(path):
    """With no path of this machine, and no inside of an opaque handle."""
    succeed(
        *(
            "abidw",
            "--headers-dir",
            HEADER.parent,
            "--drop-private-types",
            "--exported-interfaces-only",
        ),
        *("--drop-undefined-syms", "--no-architecture", "--no-elf-needed", "--no-corpus-path"),
        *("--no-comp-dir-path", "--no-show-locs", "--short-locs", "--no-parameter-names"),
        *("--out-file", path, BUILD / ".libs/libepochd.so"),
    )
    assert "name='world_size'" in path.read_text(), "abidw finds no public type; build with -g"
