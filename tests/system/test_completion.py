"""Completion, by pressing Tab in a real bash."""

import json
import re

import pytest
from harness import SOURCE, save
from terminal import Tmux

# Each has a first letter of its own.
AWKWARD = [
    "a run with spaces",
    "b'quoted' \"twice\"",
    "c$(touch ran)`touch ran`",
    "d;touch ran & | > < ( ) \\",
    "e!! * ? [x] {1,2} ~ #",
    "f:lr=0.1@host",
    "g训练 é'",
]


@pytest.fixture
def bash(node):
    with Tmux(node, 160, 40) as tmux:
        tmux.type(f"source {SOURCE}/client/cli/epochctl.bash; clear; echo loaded $?\n")
        tmux.await_screen("loaded 0")
        yield tmux


def completed(bash, keys):
    """The line after these keys, and whatever bash has listed above it."""
    bash.type(f"\x15\x0c{keys}§")
    *listed, line = bash.await_screen("§").rstrip().splitlines()
    bash.type("\x15")
    bash.await_prompt()
    words = [word for row in listed if not row.startswith(bash.PROMPT) for word in row.split()]
    return line.removeprefix(f"{bash.PROMPT} ").removesuffix("§"), words


def test_commands_options_and_what_the_daemon_knows(node, bash):
    with node.join("resnet") as job:
        save(job, 1)
        with job.series("best so far").backup(1):
            pass
    node.join("bert").close()
    (node.directory / "exports").mkdir()
    (node.directory / "export.txt").touch()
    lines = {
        "epochctl ver\t": "epochctl verify ",
        "epochctl help ro\t": "epochctl help rollback ",
        "epochctl --json --timeout 5 sh\t": "epochctl --json --timeout 5 show ",
        "epochctl drain --f\t": "epochctl drain --forget ",
        "epochctl rm --f\t": "epochctl rm --f",
        "epochctl drain \t": "epochctl drain alpha ",
        "epochctl show r\t": "epochctl show resnet ",
        "epochctl ls resnet --series be\t": "epochctl ls resnet --series best\\ so\\ far ",
        "epochctl ls resnet --series=ba\t": "epochctl ls resnet --series=backup ",
        "epochctl pin resnet --series backup \t": "epochctl pin resnet --series backup 1 ",
        "epochctl ls resnet \t": "epochctl ls resnet ",
        "epochctl jobs --user roo\t": "epochctl jobs --user root ",
        "epochctl ls --dir exp\t": "epochctl ls --dir exports/",
        "epochctl import new export.\t": "epochctl import new export.txt ",
        "epochctl --address absent show r\t": "epochctl --address absent show r",
        "epochctl show 'r\t": "epochctl show 'resnet' ",
    }
    assert {keys: completed(bash, keys)[0] for keys in lines} == lines
    assert completed(bash, "epochctl show \t\t")[1] == ["bert", "resnet"]
    assert completed(bash, "epochctl rm resnet \t\t")[1] == ["1", "2"]
    offered = completed(bash, "epochctl export --\t\t")[1]
    described = re.findall(r"^  (--\S+)", node.ctl("export", "--help").stdout, re.MULTILINE)
    assert set(offered) == {*described, "--version"}


def test_names_stay_text_however_they_are_begun(node, bash):
    twins = ["twin (a)", "twin $b"]
    for name in AWKWARD + twins + ["'lead", "!bang", "-dash"]:
        node.join(name).close()
    cases = [(f"{quote}{name[0]}\t", name) for name in AWKWARD for quote in ("", "'", '"')]
    cases += [
        ("f:l\t", "f:lr=0.1@host"),
        ("f:lr=0.1@h\t", "f:lr=0.1@host"),
        ("'a run'\\ w\t", "a run with spaces"),
        ("'c$(touch ran)\t", AWKWARD[2]),
        ("t\t(\t", "twin (a)"),
        ("t\t$\t", "twin $b"),
        ('"t\t\\$\t', "twin $b"),
        ("\\'\t", "'lead"),
        ("\"'\t", "'lead"),
        ("'!\t", "!bang"),
        ("-- -\t", "-dash"),
    ]
    for number, (keys, name) in enumerate(cases):
        bash.type(
            f"\x0cepochctl delete-backup --json {keys}>{number}.json; echo status $? of {number}\n"
        )
        assert f"status 0 of {number}" in bash.await_screen(
            lambda screen, number=number: re.search(rf"status \d+ of {number}\n", screen)
        )
        assert json.loads((node.directory / f"{number}.json").read_text())["job"] == name
    assert not (node.directory / "ran").exists()


def test_the_line_itself_is_never_run(node, bash):
    node.join().close()
    completed(bash, 'epochctl --address "$(touch ran)" show `touch ran` \t')
    assert not (node.directory / "ran").exists()
