import re
from pathlib import Path

import pytest
from harness import BUILD, run

CLEAN = "node = gpu 7\nsnapshot-memory = 2G\nstop-timeout = 5min\n"


def check(scratch, contents, *flags):
    (scratch / "epochd.ini").write_bytes(contents)
    return run(BUILD / "epochd", "--config", scratch / "epochd.ini", "--check-config", *flags)


def in_force(result):
    assert result.returncode == 0, result.stderr
    return dict(re.findall(r"^([a-z-]+) = (.*)$", result.stdout, re.MULTILINE))


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        "[Epochd]\n  Node=gpu 7\n\tSNAPSHOT_MEMORY = 2 gib  \n# why\nstop-timeout: '300'\n",
        "node = gpu 7  # why\nsnapshot-memory = 2G #why\nstop-timeout = 5m #\n",
        'node = "gpu 7" # why\nsnapshot-memory = 2048M # why\nstop-timeout = 5 minutes ; why\n',
    ],
)
def test_a_file_as_typed_means_the_same(scratch, typed):
    clean = check(scratch, CLEAN.encode()).stdout
    assert "node = gpu 7\n" in clean
    assert "snapshot-memory = 2G\n" in clean
    assert check(scratch, typed.encode()).stdout == clean


def test_the_defaults():
    limit = ("prlimit", "--nofile=1000:2512", BUILD / "epochd")
    expected = {
        "user-disk": "off",
        "user-snapshot-memory": "off",
        "user-connections": "1000",
        "disk-reserve": "1%",
        "stall-after": "30min",
        "expire-after": "never",
        "scrub-every": "7d",
        "scrub-bandwidth": "32M",
        "metrics": "off",
        "metrics-labels": "none",
    }
    assert in_force(run(*limit, "--check-config")).items() >= expected.items()


def test_values_are_read_in_any_unit_and_printed_in_the_natural_one(scratch):
    values = {
        "user-disk": ("1.5T", "1536G"),
        "user-snapshot-memory": ("1048577", "1048577B"),
        "user-connections": ("None", "off"),
        "snapshot-memory": ("off", "0"),
        "disk-reserve": ("5 %", "5%"),
        "save-bandwidth": ("0M", "off"),
        "scrub-bandwidth": ("0", "off"),
        "stall-after": ("0.5s", "500ms"),
        "expire-after": ("2w", "14d"),
        "scrub-every": ("OFF", "never"),
        "repair-after": ("90m", "90min"),
        "failure-timeout": ("1.1", "1100ms"),
        "metrics-labels": ("Jobs", "jobs"),
    }
    typed = "".join(f"{key} = {value}\n" for key, (value, _) in values.items())
    settings = in_force(check(scratch, typed.encode()))
    assert {key: settings[key] for key in values} == {key: pair[1] for key, pair in values.items()}


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("copy-bandwidth", "100M/s", "100M"),
        ("copy-bandwidth", "100 MBps", "100M"),
        ("copy-bandwidth", "10Gbit/s", "1250000000B"),
        ("copy-bandwidth", "2.5 gbps", "312500000B"),
        ("copy-bandwidth", "Unlimited", "off"),
        ("user-disk", "unlimited", "off"),
        ("user-disk", "16gb", "16G"),
        ("archive-keep", "unlimited", "all"),
        ("archive", "None", "none"),
        ("listen", "off", "none"),
        ("key-file", "none", "none"),
        ("domain", "0", "0"),
        ("metrics", ":9470", "0.0.0.0:9470"),
        ("log-level", "WARN", "warning"),
        ("state-dir", "/path  # why", "/path"),
        ("state-dir", "'/a/$b'", "'/a/$b'"),
        ("state-dir", "/c$/1$2", "/c$/1$2"),
    ],
)
def test_a_setting_as_people_type_it(scratch, key, typed, meant):
    assert in_force(check(scratch, f"{key} = {typed}\n".encode()))[key] == meant


def test_a_quarter_of_the_memory_and_no_domain_are_the_defaults(scratch):
    defaults = in_force(check(scratch, b""))
    assert in_force(check(scratch, b"snapshot-memory = 25%\n")) == defaults
    assert in_force(check(scratch, b"snapshot-memory = 26%\n")) != defaults
    assert in_force(check(scratch, b"domain = NONE\n")) == defaults


@pytest.mark.parametrize("name", ["other", "a ;b #c", " a ", '"a"', "'", '" #"', "$a'b"])
def test_flags_win_and_the_output_reads_back_the_same(scratch, name):
    contents = f"{CLEAN}disk-reserve = 3%\nmetrics = a:1\n".encode()
    flags = ("--node", name, "--disk-reserve", "20G", "--metrics", "off", "--state-dir", "here")
    result = check(scratch, contents, *flags)
    settings = in_force(result)
    assert settings["node"] in (name, f'"{name}"', f"'{name}'")
    assert (settings["disk-reserve"], settings["metrics"]) == ("20G", "off")
    assert settings["state-dir"] == str(Path("here").absolute())
    assert check(scratch, result.stdout.encode()).stdout == result.stdout


def test_every_setting_is_printed(scratch):
    flags = set(re.findall(r"^  --([a-z-]+) [A-Z]", run(BUILD / "epochd", "--help").stdout, re.M))
    printed = re.findall(r"^(?:# )?([a-z-]+) ", check(scratch, b"").stdout, re.M)
    assert sorted(printed) == sorted(flags - {"config"})


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        (b"\nnod = a\n", 'ini:2: there is no key "nod"; did you mean node?'),
        (b"user_disc = 1G\n", "did you mean user-disk?"),
        (b"colour = red\n", "`epochd --help` lists them"),
        (b"archive =\n", "give one, or remove the line"),
        (b"archive = ; none\n", "give one, or remove the line"),
        (b"user-disk = 500\n", "such as 512M"),
        (b"user-disk = 1,5T\n", "or 1.5T"),
        (b"user-disk = 1e9\n", "is not a size"),
        (b"user-disk = -1\n", "is not a size"),
        (b"user-disk = 99999999999999999999T\n", "the limit is 64P"),
        (b"disk-reserve = 5\n", "a percentage needs its %"),
        (b"disk-reserve = 0.5%\n", "not a whole percentage"),
        (b"disk-reserve = 100%\n", "up to 99%"),
        (b"expire-after = 30\n", "with a unit"),
        (b"expire-after = 6m\n", "with a unit"),
        (b"expire-after = 100ms\n", "at least 500ms, or never"),
        (b"expire-after = 600w\n", "the limit is 3650d"),
        (b"stop-timeout = never\n", "is not a time"),
        (b"stop-timeout = 0\n", "at least 1ms"),
        (b"\n\ncopy-bandwidth = 1K\n", 'ini:3: copy-bandwidth: "1K" is too little'),
        (b"metrics = 9470\n", "not HOST:PORT"),
        (b"metrics-labels = all\n", "none, users, jobs"),
        (b"listen = a:1\nkey-file = /k\nmetrics = a:1\n", "ini:3: metrics: listen has that port"),
        (b"listen = a:1\nkey-file = /k\nadvertise = 0.0.0.0:1\n", "ini:3: advertise: other nodes"),
        (b"node = a\nnode = b\n", "ini:2: node was already set on line 1"),
        (b"snapshot-memory = lots\n", "such as 512M"),
        (b"state-dir = ~/state\n", "not an absolute path"),
        (b"node = gpu #7\n", "could be a comment"),
        (b"node = $HOSTNAME\n", "variables are not expanded"),
        (b"node = $(hostname)\n", "variables are not expanded"),
        (b'state-dir = "/scratch/${USER}"\n', "variables are not expanded"),
        (b"\nkey-file = /no/key\n", "ini:2: key-file: there is no file /no/key"),
        (b"copy-bandwidth = 10Gb\n", "bits or bytes? Write the unit as Gbit/s or as GB/s"),
        (b"copy-bandwidth = 100 mb/s\n", "bits or bytes?"),
        (b"copy-bandwidth = 10G/h\n", "is not a rate"),
        (b"user-disk = 10G/s\n", "is not a size"),
        (b"snapshot-memory = unlimited\n", "such as 512M"),
        (b"snapshot-memory = 100%\n", "up to 99%"),
        (b"disk-reserve = unlimited\n", "such as 512M"),
        (b"log-level = loud\n", "not one of error, warning, info, debug"),
        (b"[epochd]\rnode = a\r", "CR alone"),
        ("node =\u00a0a\n".encode(), "no-break space"),
        (b"listen = 7470\n", "not HOST:PORT"),
        (b"listen = ::1:7470\n", "[fd00::1]:7470"),
        (b"\nlisten = a:7470\n", "ini:2: listen: nothing listens without a key"),
        (b"catalog = epochd://a:7470\n", "set listen and key-file"),
        (b"catalog = etcd://a:2379,b\n", '"b" is not HOST:PORT'),
        (b"archive-keep = 0\n", "from 1 up"),
        (b"failure-timeout = 1ms\n", "at least 500ms"),
        (b"failure-timeout = 2h\n", "the limit is 1h"),
        (b"node\n", "ini:1: this is not a line of the form key = value"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cause(scratch, contents, complaint):
    result = check(scratch, contents)
    assert result.returncode == 2
    assert complaint in result.stderr
    assert re.match(rf"epochd: {scratch}/epochd.ini:\d+: ", result.stderr)


def test_a_bad_flag_is_named_and_not_the_line_that_it_overrides(scratch):
    result = check(scratch, b"listen = a:1\n", "--listen", "b:1")
    assert result.stderr.startswith("epochd: --listen: nothing listens without a key")


def test_only_the_service_itself_takes_systemds_directories(scratch):
    variables = {
        "STATE_DIRECTORY": "/state:/second",
        "RUNTIME_DIRECTORY": "/runtime",
        "CONFIGURATION_DIRECTORY": str(scratch),
    }

    def start(pid, *flags):
        script = f'SYSTEMD_EXEC_PID={pid} exec "$0" --check-config "$@"'
        return run("sh", "-c", script, BUILD / "epochd", *flags, env=variables)

    def settings(*arguments):
        return in_force(start(*arguments))

    assert settings("$$")["state-dir"] == "/state"
    (scratch / "epochd.conf").symlink_to("elsewhere")
    assert f"cannot read {scratch}/epochd.conf" in start("$$").stderr
    (scratch / "elsewhere").write_text("state-dir = /chosen\n")
    assert settings("$$")["state-dir"] == "/chosen"
    assert settings("$$")["socket"] == "/runtime/epochd.sock"
    assert settings("$$", "--config", "/dev/null")["state-dir"] == "/state"
    assert settings("$PPID") == in_force(run(BUILD / "epochd", "--check-config"))


def test_long_lines_and_quotes_need_nothing_that_only_debians_inih_has(scratch):
    path = "/a ;b" + "/c" * 400
    assert path in check(scratch, f'# {path}\nstate-dir = "{path}" ; why\n'.encode()).stdout
    imported = run("nm", "--dynamic", "--format=just-symbols", BUILD / "epochd").stdout.split()
    assert [name for name in imported if name.startswith("ini_")] == ["ini_parse_stream"]
