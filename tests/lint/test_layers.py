"""layers.py, on small source trees."""

import shutil
import sys

import pytest
from harness import SOURCE, run

LAYERS = """# Lowest first.
base       helpers,
           in two lines
io
io/disk
core
core/deep
.
"""


@pytest.fixture
def lint(scratch):
    """Takes the daemon's files by name, and gives the faults."""

    def faults_in(files, rules="", folders=()):
        tree = {f"daemon/{name}": text for name, text in files.items()}
        tree |= {"client/lib/layers.txt": ".", "client/cli/layers.txt": "."}
        tree |= {"daemon/layers.txt": LAYERS + rules, "common/text.h": "", "tests/lint/empty": ""}
        for name, text in tree.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_text(text)
        script = shutil.copy(SOURCE / "tests/lint/layers.py", scratch / "tests/lint")
        result = run(sys.executable, script, *folders)
        assert result.returncode == bool(result.stderr)
        return result.stderr.splitlines()

    return faults_in


def including(*modules):
    return "".join(f'#include "daemon/{module}.h"\n' for module in modules)


def test_a_module_may_use_its_own_layer_and_those_below(lint):
    main = including("core/a") + '#include "common/text.h"\n'
    files = {"base/a.h": "", "core/b.h": "", "core/a.h": including("base/a", "core/b")}
    assert lint(files | {"main.c": main}) == []


def test_an_include_of_a_higher_layer_fails(lint):
    assert lint({"base/a.c": including("core/b"), "core/b.h": ""}) == [
        "daemon/base/a uses daemon/core/b, which is not in its layer or below"
    ]


@pytest.mark.parametrize(
    ("line", "count"),
    [("b_run();", 1), ("hook = b_run;", 1), ('log("b_run"); /* b_run() */ table->b_run();', 0)],
)
def test_a_function_counts_as_used_without_its_header(lint, line, count):
    files = {
        "base/a.c": f"void a_run(void)\n{{\n    {line}\n}}\n",
        "core/b.c": "void b_run(void)\n{\n}\n",
    }
    assert len(lint(files)) == count


def test_a_circle_within_a_layer_fails(lint):
    files = {"io/a.h": "", "io/a.c": including("io/b"), "io/b.h": including("io/a")}
    (fault,) = lint(files)
    assert fault.endswith("is a circle")
    assert "daemon/io/a -> daemon/io/b" in fault


def test_a_folder_that_is_not_listed_fails(lint):
    assert lint({"new/a.c": ""}) == ["daemon/new/a is in no folder of daemon/layers.txt"]


def test_only_the_named_folders_are_reported(lint):
    assert lint({"new/a.c": ""}, folders=["client"]) == []


@pytest.mark.parametrize("user", ["core/a", "core/deep/a"])
@pytest.mark.parametrize(("used", "top"), [("io/b", "io"), ("io/disk/b", "io"), ("base/b", "base")])
def test_never_forbids_lower_folders_with_their_subfolders(lint, user, used, top):
    files = {f"{user}.c": including(used), f"{used}.h": "", "main.c": including(used)}
    assert lint(files) == []
    assert lint(files, "never core io base  # why\n") == [
        f"daemon/{user} uses daemon/{used}, but daemon/core may never use daemon/{top}"
    ]


def test_never_leaves_other_folders_alone(lint):
    files = {"core/a.c": including("io/b", "base/b"), "io/b.h": "", "base/b.h": ""}
    assert lint(files, "never core io/disk\nnever core/deep io\n") == []


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("never core oi", "daemon/oi in a `never` line"),
        ("never croe io", "daemon/croe in a `never` line"),
        ("never core", "fewer than two folders"),
    ],
)
def test_a_never_line_that_would_forbid_nothing_fails(lint, rule, words):
    (fault,) = lint({}, rule)
    assert words in fault
