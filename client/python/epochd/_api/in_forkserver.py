"""Imported only by multiprocessing's fork server, whose death would end the loaders too."""

import os
import signal

from epochd._binding import native

for number in (signal.SIGTERM, signal.SIGUSR1):
    native.library().epochd_leave_signal_to(os.getppid(), number)
