"""Text that is too long is cut between characters, wherever the limit falls."""

import pytest
from harness import restore, save

import epochd

LONG = "日" * 600
# One of these puts the limit at each byte of a character.
each_shift = pytest.mark.parametrize("shift", ["", "a", "ab"])


def assert_readable(text):
    assert "日" * 100 in text
    assert "?" not in text
    assert "\N{REPLACEMENT CHARACTER}" not in text


@each_shift
def test_a_long_reason_reaches_the_warning_and_the_log(node, caplog, shift):
    node.fill([3, 4])
    with node.join() as job:
        job.restore().reject(shift + LONG)
        assert restore(job) == 3
    assert_readable(caplog.text)
    assert_readable(node.log)


@each_shift
def test_an_error_quotes_the_start_of_a_long_template(node, shift):
    with (
        node.join() as job,
        pytest.raises(epochd.Invalid, match="braces do not pair up") as raised,
        job.output(shift + LONG + "{"),
    ):
        pass
    assert_readable(str(raised.value))


def test_a_jobs_directory_is_named_by_the_first_bytes_of_its_name(node):
    with node.join(name="日" * 20) as job:
        save(job, 0)
    assert list(node.state.rglob("_" * 32 + "-*"))


def test_a_long_trait_is_recorded_in_the_form_that_stored_checkpoints_have(node):
    with node.join() as job:
        job.identify({"data": "a" + LONG})
        save(job, 0)
    with node.join() as job:
        job.identify({"data": "other"})
        with pytest.raises(epochd.Mismatch, match=r"data was a\?{107}\.\.\.#[0-9a-f]{16},"):
            job.restore()
