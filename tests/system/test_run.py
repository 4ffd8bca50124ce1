"""`epochctl run` on one node: restarts, stops, exit statuses and its daemon."""

import os
import signal

import pytest
from harness import BUILD, Node, await_condition, run
from runs import NOT_ARCHIVED, PYTHON, STOPPED, STOPPED_BY_OPERATOR, is_alive


def start_training(runs, *options, command=None, count=1):
    started = runs.private(command or runs.training(), *options)
    await_condition(lambda: runs.events().all_have("training", count))
    return started


def test_a_crash_is_restarted_and_fresh_takes_effect_once(runs):
    command = runs.training("--fresh", "--once=crash()")
    runs.private(command, "--restarts=1").expect(0, "died of signal 9", "restart 1 of 1")
    assert runs.events().steps("start") == [0, 10]
    runs.events().assert_unbroken()
    assert runs.stores() == []


def test_a_failure_after_training_does_not_train_again(runs):
    command = runs.training("--steps=7", "--after=sys.exit(launch < 2 and 3)")
    runs.private(command, "--restarts=1").expect(3, "exited with status 3")
    runs.private(command, node="b").expect(0)
    assert runs.events().steps("start") == [0, 7, 7]
    runs.private(command, node="c").expect(0, "starts over")


def test_one_id_makes_several_commands_one_run(runs):
    for node in "ab":
        command = runs.training("--fresh", "--steps=7")
        runs.private(command, node=node, EPOCHD_RUN_ID="chain").expect(0)
    assert runs.events().steps("start") == [0, 7]


@pytest.mark.parametrize(
    ("command", "status", "launches"),
    [
        ("exit 0", 0, 1),
        ("exit 3", 3, 3),
        ("exit 75", STOPPED, 1),
        ("exit 76", 1, 3),
        ("nothing-of-the-kind", 127, 1),
    ],
)
def test_which_exits_are_restarted(runs, command, status, launches):
    script = f"echo launch $EPOCHD_RESTART_COUNT; {command}"
    output = runs.private(("sh", "-c", script), "--restarts=2").expect(status)
    assert [line for line in output.splitlines() if line.startswith("launch")] == [
        f"launch {number}" for number in range(launches)
    ]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("reaches_all", [False, True])
def test_a_signal_saves_and_stops(runs, number, reaches_all):
    in_a_shell = ("sh", "-c", '"$@"; exit $?', "sh", *runs.training("--every=1000"))
    started = start_training(runs, "--restarts=5", command=in_a_shell)
    (started.signal_all if reaches_all else started.process.send_signal)(number)
    started.expect(STOPPED, "the same command resumes it")
    runs.private(runs.training(), node="b").expect(0)
    runs.events().assert_stop_has_lost_nothing()


def test_an_operators_stop_has_a_status_of_its_own(runs):
    started = start_training(runs, "--restarts=5")
    started.ctl("stop", "job")
    started.expect(STOPPED_BY_OPERATOR)
    assert len(runs.events().of("start")) == 1


def test_a_launcher_inside_cannot_undo_a_stop(runs):
    loop = ("sh", "-c", 'while true; do "$@"; done', "sh", *runs.training("--resumes=1000"))
    started = start_training(runs, command=loop)
    started.ctl("stop", "job")
    started.expect(STOPPED_BY_OPERATOR, "launched the stopped job again")


@pytest.mark.parametrize("call", ["should_save", "should_stop"])
def test_a_program_that_does_not_stop_is_ended_after_a_save(runs, call):
    started = start_training(runs, command=runs.training(f"--ignores={call}", "--every=1000"))
    started.process.send_signal(signal.SIGUSR1)
    started.expect(STOPPED, "does not look at should_stop")
    runs.private(runs.training(), node="b").expect(0)
    assert runs.events().steps("start")[1] > 0
    runs.events().assert_unbroken()


def test_a_stop_that_never_comes_is_given_up(runs):
    started = runs.private(runs.training("--once=print('hung', flush=True); hang()"), "--grace=1")
    await_condition(lambda: "hung" in started.output)
    started.process.send_signal(signal.SIGUSR1)
    started.expect(STOPPED, "within --grace")


def test_a_signal_before_training_ends_the_command_and_its_children(runs):
    started = runs.private(("sh", "-c", "setsid sleep 600 & echo child $!; wait"))
    await_condition(lambda: "child" in started.output)
    started.process.terminate()
    child = started.expect(STOPPED, "not begun to train").partition("child ")[2].split()[0]
    assert not is_alive(child)


def test_a_warning_after_training_lets_the_program_finish(runs):
    code = f"while not Path('{runs.directory}/go').exists(): time.sleep(0.01)"
    started = runs.private(runs.training("--steps=3", f"--after={code}"))
    await_condition(lambda: runs.events().all_have("end"))
    started.process.send_signal(signal.SIGUSR1)
    await_condition(lambda: "a signal has come" in started.output)
    (runs.directory / "go").touch()
    started.expect(0)


def test_ctrl_c_is_not_restarted(runs):
    command = ("env", "--default-signal=INT", *runs.training())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    started = start_training(runs, "--restarts=5", command=command)
    signal.signal(signal.SIGINT, previous)
    started.process.send_signal(signal.SIGINT)
    started.expect(128 + signal.SIGINT, "KeyboardInterrupt")
    assert len(runs.events().of("start")) == 1


def test_a_stall_is_restarted(runs):
    started = runs.private(runs.training("--once=hang()"), "--restarts=1", "--stall-after=8s")
    started.expect(0, "rank 0 has made no call for 8s")
    assert runs.events().steps("start") == [0, 10]


def test_a_daemon_that_dies_is_started_again(runs):
    started = start_training(runs, command=runs.training("--every=1000"))
    os.kill(crashed := started.daemon, signal.SIGKILL)
    await_condition(lambda: started.daemon not in (None, crashed))
    await_condition(lambda: '"workers": 1' in started.ctl("status", "--json").stdout)
    started.process.terminate()
    started.expect(STOPPED, "has died, and is started again")
    runs.private(runs.training(), node="b").expect(0)
    runs.events().assert_stop_has_lost_nothing()


def test_nothing_outlives_a_run_that_is_killed(runs):
    started = start_training(runs, command=("sh", "-c", '"$@"; true', "sh", *runs.training()))
    pids = started.daemon, runs.events().of("start")[0]["pid"]
    started.process.kill()
    await_condition(lambda: not is_alive(pids[1]))
    runs.private(runs.training()).expect(0, "resumes from")
    assert not is_alive(pids[0])
    runs.events().assert_unbroken()


def test_every_checkpoint_that_a_series_keeps_is_archived(runs):
    program = """
import epochd
with epochd.join("job") as job:
    for epoch in range(6):
        job.series("all").snapshot(epoch, {})
        job.series("last", keep=3).snapshot(epoch, {})
"""
    runs.private((*PYTHON, "-c", program)).expect(0)
    program = """
import epochd, itertools
for series, count in (("all", 6), ("last", 3)):
    print([saved.epoch for saved in itertools.islice(epochd.watch("job", series), count)])
"""
    runs.private((*PYTHON, "-c", program), node="b").expect(0, "[0, 1, 2, 3, 4, 5]\n[3, 4, 5]")


def test_an_edit_between_two_runs_is_archived(runs):
    runs.private(runs.training("--once=crash()")).expect(128 + signal.SIGKILL)
    runs.private((BUILD / "epochctl", "delete-backup", "job"), node="b").expect(0)
    runs.private(runs.training(), node="c").expect(0)
    assert runs.events().steps("start") == [0, 0]


def lose_the_archive_and_stop(runs):
    started = start_training(runs, "--timeout=5", command=runs.training("--every=12"))
    await_condition(lambda: started.report("jobs")[0]["archived"])
    runs.archive.rename(away := runs.directory / "away")
    started.process.terminate()
    started.expect(NOT_ARCHIVED, "not all is archived", str(runs.stores()[0]))
    away.rename(runs.archive)


def test_what_is_not_archived_stays_for_the_next_run_on_that_node(runs):
    lose_the_archive_and_stop(runs)
    # A look at the archive takes it over, but changes no job.
    runs.private((BUILD / "epochctl", "ls", "job"), node="b").expect(0)
    runs.private(runs.training()).expect(0)
    runs.events().assert_stop_has_lost_nothing()
    assert runs.stores() == []


def test_a_store_is_dropped_once_the_job_has_changed_elsewhere(runs):
    lose_the_archive_and_stop(runs)
    runs.private((BUILD / "epochctl", "delete-backup", "job"), node="b").expect(0)
    assert list((runs.archive / "epochd.leases").iterdir()) == []
    runs.private(runs.training()).expect(0, "is dropped")
    assert runs.events().steps("start") == [0, 0]


def test_a_run_is_refused_while_the_archive_of_its_store_is_away(runs):
    start_training(runs).kill()
    runs.archive.rename(away := runs.directory / "away")
    runs.private(("true",)).expect(1, "is missing or empty")
    runs.archive.mkdir()
    runs.private(("true",)).expect(1, "is missing or empty")
    away.rename(runs.archive)
    runs.private(runs.training()).expect(0, "resumes from")


def test_a_job_that_finishes_while_the_archive_is_away_is_not_trained_again(runs):
    away = runs.directory / "away"
    command = runs.training("--steps=20", f"--once=os.rename('{runs.archive}', '{away}')")
    runs.private(command, "--timeout=5").expect(NOT_ARCHIVED)
    away.rename(runs.archive)
    runs.private(command).expect(0)
    assert runs.events().steps("start") == [0, 20]


def test_a_job_is_not_trained_again_if_a_later_command_fails(runs):
    for node, status in (("a", 3), ("b", 0), ("c", 0)):
        command = ("sh", "-c", f'"$@" && exit {status}', "sh", *runs.training("--steps=7"))
        runs.private(command, node=node).expect(status)
    assert runs.events().steps("start") == [0, 7, 0]


def test_a_new_run_that_fails_does_not_bring_back_the_last_ones_final_state(runs):
    runs.private(runs.training("--steps=7")).expect(0)
    runs.private((*PYTHON, "-c", "import epochd; epochd.join('job').restore(); exit(3)")).expect(3)
    runs.private(runs.training("--steps=7")).expect(0)
    assert runs.events().steps("start") == [0, 0]


def test_a_file_that_is_missing_from_the_archive_costs_one_checkpoint(runs):
    runs.private(runs.training("--once=crash()")).expect(128 + signal.SIGKILL)
    max(runs.archive.glob("users/*/jobs/*/*/shard-0/*")).unlink()
    runs.private(runs.training()).expect(0)
    assert runs.events().steps("start") == [0, 5]


def test_a_second_run_on_a_live_archive_is_refused(runs):
    first = start_training(runs)
    runs.private(runs.training()).expect(1, "another `epochctl run` on this node")
    runs.private(runs.training(), node="b").expect(1, "belongs to another cluster")
    assert runs.stores("b") == []
    first.process.terminate()
    first.expect(STOPPED)
    runs.private(runs.training(), node="b").expect(0)
    runs.events().assert_stop_has_lost_nothing()


def test_the_tasks_of_an_array_have_an_archive_each(runs):
    for task in (1, 2):
        runs.private(runs.training("--steps=3"), SLURM_ARRAY_TASK_ID=task).expect(0)
    assert sorted(path.name for path in runs.archive.iterdir()) == ["task-1", "task-2"]


def test_a_state_directory_needs_no_archive(runs):
    options, command = ("--state-dir", runs.directory / "kept"), runs.training("--once=crash()")
    runs.start(options, command).expect(128 + signal.SIGKILL)
    runs.start(options, command).expect(0)
    assert runs.events().steps("start") == [0, 10]


def test_a_state_directory_is_used_either_with_an_archive_or_without(runs):
    plain, archived = (("--state-dir", runs.directory / name) for name in ("plain", "archived"))
    runs.start(plain, ("true",)).expect(0)
    runs.private(("true",), *plain).expect(1, "runs without an archive")
    runs.private(("true",), *archived).expect(0)
    runs.start(archived, ("true",)).expect(1, "has been used with --archive")


def test_the_nodes_service_is_used_and_its_archive_awaited(runs, scratch):
    runs.archive.mkdir()
    with Node(scratch, state=scratch / "service", flags=("--archive", runs.archive)) as node:
        started = runs.start((), runs.training("--every=1000"), EPOCHD_ADDRESS=node.socket)
        await_condition(lambda: runs.events().all_have("training"))
        assert started.daemon is None
        started.process.terminate()
        started.expect(STOPPED)
        assert node.report("jobs")[0]["archived"]


def test_the_service_does_not_hide_a_private_archive(runs, node):
    runs.private(runs.training("--steps=3")).expect(0)
    options = ("--archive", runs.archive)
    runs.start(options, ("true",), EPOCHD_ADDRESS=node.socket).expect(1, "would not resume")
    node.stop()
    runs.start(options, ("true",), EPOCHD_ADDRESS=node.socket).expect(1, "cannot reach epochd")


@pytest.mark.parametrize(
    ("options", "environment", "words"),
    [
        ((), {"SLURM_JOB_ID": 7}, "give --archive"),
        (("--archive=/x",), {"SLURM_JOB_ID": 7, "SLURM_JOB_NUM_NODES": 2}, "srun epochctl run"),
        (("--archive=/dev/null/x",), {}, "cannot make the archive"),
        (("--archive=gs://bucket",), {}, "s3://BUCKET/PREFIX"),
        (("--archive=/dev/null/x", "--config=/dev/null/y"), {}, "/dev/null/y"),
        (("--state-dir=/dev/null/x",), {}, "cannot make /dev/null/x"),
    ],
)
def test_nothing_is_launched_if_the_job_could_not_resume(runs, options, environment, words):
    output = runs.start(options, ("echo", "launched"), **environment).expect(1, words)
    assert "launched" not in output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("python train.py --timeout 5", 'goes after "--"'),
        ("python train.py --lr 5", 'goes after "--"'),
        ("--", "usage"),
        ("--restarts -1 -- true", "from 0 to 1000000"),
        ("--archive= -- true", "--archive"),
        ("--nodes 2 -- true", "needs --node-rank and --head"),
        ("--nodes 2 --node-rank 2 --head a -- true", "below --nodes"),
        ("--stall-after 1s -- true", "at least 3s"),
        ("--grace soon -- true", "not a time"),
    ],
)
def test_bad_usage(arguments, words):
    result = run(BUILD / "epochctl", "run", *arguments.split())
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
