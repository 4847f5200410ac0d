"""How often `compare` calls a change between real checks of one build, and how often it catches a 10% slowdown.

    python benchmarks/compare_alarms.py FOLDER [COUNT]

It adds COUNT checks to the folder, and compares every two that are there. The slowdown is put into the newer record's
samples, so it keeps the machine's real noise.
"""

import copy
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np

from tilewright.check.comparison import compare, condense
from tilewright.check.results.folders import Fleet, gather
from tilewright.check.results.verdict import Verdict, too_busy

SUITE = 'workloads = ["bandwidth", "product", "stencil"]\nrepeats = 9\n[sizes]\nproduct = [2048]\n'


def slowed(record):
    record = copy.deepcopy(record)
    for run in (run for result in record.results for run in result.runs):
        run.samples = [seconds / 0.9 for seconds in run.samples]
    return record


def alone(record):
    return Fleet({record.host: [condense(record)]})


def calls(old, new):
    return [change.call for change in compare(alone(old), alone(new)).changes]


def rates(table):
    """The share of the pairs for each workload, and then for any."""
    return np.column_stack([table, np.any(table, axis=1)]).mean(axis=0)


def main(folder, count="13"):
    (folder := Path(folder)).mkdir(exist_ok=True)
    (folder / "suite.toml").write_text(SUITE)
    for _ in range(int(count)):
        command = [Path(sys.executable).with_name("tilewright"), "check", folder / "suite.toml", "-o", folder]
        subprocess.run(command, capture_output=True)
    (history,) = gather([folder]).histories.values()
    records = [record for record in history if record.complete and not too_busy(record)]
    pairs = list(itertools.combinations(records, 2))
    if pairs:
        alarms = [[call in ("slower", "faster") for call in calls(old, new)] for old, new in pairs]
        caught = [[call == "slower" for call in calls(old, slowed(new))] for old, new in pairs]
        print(f"{len(records)} checks, {len(pairs)} pairs\n{'':28}false alarms  caught")
        names = [result.name for result in records[0].results]
        for name, *shares in zip([*names, "any"], rates(alarms), rates(caught), strict=True):
            print("{:28}{:12.1%}{:8.1%}".format(name, *shares))
        undecided = [compare(alone(old), alone(new)).verdict is Verdict.UNDECIDED for old, new in pairs]
        print(f"{np.mean(undecided):.1%} of the comparisons of one build are undecided")


if __name__ == "__main__":
    main(*sys.argv[1:])
