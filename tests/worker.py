"""The far end of harness.Worker."""

import ast
import contextlib
import os
import pickle
import sys

import harness

import epochd

names = vars(harness) | {"epochd": epochd, "os": os}


def evaluate(code):
    module = ast.parse(code)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, "<test>", "exec"), names)
    return last and eval(compile(ast.Expression(last.value), "<test>", "eval"), names)


with contextlib.suppress(EOFError):
    # multiprocessing imports this file again in its children.
    while __name__ == "__main__":
        code = pickle.load(sys.stdin.buffer)
        try:
            result = evaluate(code)
        except (Exception, KeyboardInterrupt) as exception:
            result = exception
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
