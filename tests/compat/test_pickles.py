"""A program may have pickled values of ours into its own files. A pickle names them by path."""

import pickle

import epochd

# As 0.1.0 pickles them, in protocol 2, which is that of torch.save.
POSITION = b"\x80\x02cepochd._series\nPosition\nq\x00K\x03K\x07\x86q\x01\x81q\x02."
NAMEDTUPLE = (
    b"\x80\x02cepochd._nest\n_make_namedtuple\nq\x00X\x04\x00\x00\x00Pairq\x01X\x01\x00\x00"
    b"\x00aq\x02X\x01\x00\x00\x00bq\x03\x86q\x04]q\x05(K\x01K\x02e\x87q\x06Rq\x07."
)


def test_a_pickled_resume_at_opens():
    position = pickle.loads(POSITION)
    assert (type(position), position) == (epochd.Position, (3, 7))
    # torch.load allows a class by this path, so it must also be the class's own.
    assert pickle.dumps(position, 2) == POSITION


def test_a_pickled_namedtuple_from_a_restore_opens():
    restored = pickle.loads(NAMEDTUPLE)
    assert (type(restored).__name__, restored._asdict()) == ("Pair", {"a": 1, "b": 2})
