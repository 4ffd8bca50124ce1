"""JOB DIRECTORY: exports the newest backup."""

import sys

import epochd
import epochd.transformers

epochd.transformers.export(epochd.latest(sys.argv[1]), sys.argv[2])
