"""Imports the modules that its arguments name, and then forks a program for each request.

The program ends as one that was started by itself does, through the interpreter's own exit.
"""

import gc
import importlib
import json
import os
import runpy
import sys


def serve(requests, replies):
    """Returns a request in the child that is to run it, and None once there are no more."""
    for line in requests:
        request = json.loads(line)
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            reply = os.waitstatus_to_exitcode(status) if pid else None
        elif not (reply := os.fork()):
            return request
        print(json.dumps(reply), file=replies, flush=True)
    return None


def become(request):
    os.setsid()
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(request["environment"])
    sys.argv = request["command"]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        for module in sys.argv[1:]:
            importlib.import_module(module)
        # Otherwise each collection would go through all of that, and copy its pages.
        gc.freeze()
        request = serve(sys.stdin, replies)
    if request:
        become(request)
