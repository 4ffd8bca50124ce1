"""Runs the sections that are named, or all. The machine should be otherwise idle."""

import importlib
import logging
import sys

SECTIONS = (
    "saves",
    "staging",
    "large",
    "restores",
    "copies",
    "object_store",
    "overheads",
    "adapters",
    "adapter_keras",
    "scale",
    "launches",
    "growth",
    "kept",
    "operators",
    "failure_detection",
)

logging.getLogger("epochd").setLevel(logging.ERROR)
for section in sys.argv[1:] or SECTIONS:
    print(f"\n== {section}", flush=True)
    importlib.import_module(section).main()
