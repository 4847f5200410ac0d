"""Time `tilewright report` on 1000 made-up hosts, from the start of the command to its end. The target is 10 s.

Give a folder to keep the records between runs.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import fleets

HOSTS, TARGET_SECONDS = 1000, 10
SLOW = {"node17": 0.8, "node404": 0.6, "node999": 0.85}


def measure(folder: Path) -> bool:
    if not any(folder.glob("*.check.json")):
        for name in (f"node{number}" for number in range(HOSTS)):
            fleets.store(folder, fleets.host(name, SLOW.get(name, 1), reportable=True))
    size = sum(map(os.path.getsize, folder.glob("*.check.json")))
    print(f"{HOSTS} hosts, {size / 1e6:.0f} MB of records")
    met = True
    for options in ([], ["--csv", folder / "report.csv"]):
        command = [Path(sys.executable).with_name("tilewright"), "report", folder, "--json", *options]
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        assert done.returncode == 3, done.stderr
        assert {each["host"] for each in json.loads(done.stdout)["outliers"]} == SLOW.keys()
        page, peak = (folder / "report.html").stat().st_size, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        what = "page and CSV" if options else "page"
        print(f"{what}: {seconds:.1f} s, {peak / 1024:.0f} MiB at most, a page of {page / 1e3:.0f} kB")
        met &= seconds < TARGET_SECONDS
    return met


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not measure(Path(sys.argv[1] if sys.argv[1:] else scratch)))
