"""Runs the sections that are named, or all. The machine should be otherwise idle."""

import importlib
import sys

SECTIONS = (
    "saves",
    "large",
    "restores",
    "copies",
    "object_store",
    "overheads",
    "scale",
    "growth",
    "failure_detection",
)

for section in sys.argv[1:] or SECTIONS:
    print(f"\n== {section}", flush=True)
    importlib.import_module(section).main()
