"""The calls that `epochd` exports: a job, its series, their checkpoints, and readers.

Each checks its arguments and calls the library, which makes every decision.
"""
