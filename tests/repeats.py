"""For tests that repeat a random fault: how often, and from which seed."""

import os

SOAKING = bool(os.environ.get("EPOCHD_TEST_SOAK"))
SEED = int(os.environ.get("EPOCHD_TEST_SEED", "1"))


def rounds(quick, full):
    return full if SOAKING else quick
