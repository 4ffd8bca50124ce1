import pytest
from harness import BUILD, run

CLEAN = "node = gpu 7\nsnapshot-memory = 2G\nstop-timeout = 5min\n"


def check(scratch, contents, *flags):
    (scratch / "epochd.ini").write_bytes(contents)
    return run(BUILD / "epochd", "--config", scratch / "epochd.ini", "--check-config", *flags)


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        "[Epochd]\n  Node=gpu 7\n\tSNAPSHOT_MEMORY = 2 gib  \n# why\nstop-timeout: '300'\n",
    ],
)
def test_a_file_as_typed_means_the_same(scratch, typed):
    clean = check(scratch, CLEAN.encode()).stdout
    assert "node = gpu 7\n" in clean
    assert "snapshot-memory = 2048M\n" in clean
    assert check(scratch, typed.encode()).stdout == clean


def test_flags_win_and_the_output_is_a_valid_file(scratch):
    settings = check(scratch, CLEAN.encode(), "--node", "other").stdout
    assert "node = other\n" in settings
    assert check(scratch, settings.encode()).stdout == settings


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        (b"\nnod = a\n", 'ini:2: there is no key "nod"'),
        (b"node = a\nnode = b\n", "ini:2: node was already set on line 1"),
        (b"snapshot-memory = lots\n", "such as 512M"),
        (b"state-dir = ~/state\n", "not an absolute path"),
        (b"node = a # b\n", "could be a comment"),
        (b"[epochd]\rnode = a\r", "CR alone"),
        ("node =\u00a0a\n".encode(), "no-break space"),
        (b"listen = 7470\n", "not HOST:PORT"),
        (b"listen = ::1:7470\n", "[fd00::1]:7470"),
        (b"listen = a:7470\n", "nothing listens without a key"),
        (b"catalog = epochd://a:7470\n", "needs --listen"),
        (b"catalog = etcd://a:2379,b\n", '"b" is not HOST:PORT'),
        (b"archive-keep = 0\n", "from 1 up"),
        (b"failure-timeout = 1ms\n", "from 500ms"),
        (b"node\n", "ini:1: this is not a line of the form key = value"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cause(scratch, contents, complaint):
    result = check(scratch, contents)
    assert result.returncode == 2
    assert complaint in result.stderr
