"""Bytes for a job on 2,048 nodes against 128, in the simulation. The counts do not vary."""

from harness import BUILD, run
from measure import report

FEW, MANY = 128, 2048
TARGET = 20
PHASES = {
    "launch": "a launch",
    "relaunch": "a relaunch that restores",
    "failover": "one after the chief's node has died",
    "idle": "an idle minute",
}


def main():
    result = run(BUILD / "simulate", "--scale", MANY, timeout=1800)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [line.split() for line in result.stdout.splitlines()[1:]]
    between = {(int(row[0]), row[2]): float(row[4]) / 1e6 for row in rows}
    catalog = {(int(row[0]), row[2]): float(row[5]) / 1e6 for row in rows}
    for phase, name in PHASES.items():
        figure = f"catalog bytes for {name}, {MANY:,} nodes"
        report(figure, catalog[MANY, phase], FEW, catalog[FEW, phase], TARGET, "MB")
        few, many = between[FEW, phase], between[MANY, phase]
        print(f"  between daemons: {many:.4g} MB; {FEW}: {few:.4g}; ratio {many / few:.3g}")
