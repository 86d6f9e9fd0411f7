"""The fuzz targets and their inputs. As a program, it runs them under libFuzzer: `./dev fuzz`."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TARGETS = sorted(path.stem for path in (HERE / "targets").glob("*.c"))
LARGEST_ALLOCATION_MB = 256
# Files that serve as seeds from where they are.
SAMPLES = {
    "listing": "tests/*/samples/*.txt",
    "rules": "rules/*.rules",
}


def inputs(name):
    samples = ROOT.glob(SAMPLES[name]) if name in SAMPLES else []
    return sorted([*samples, *(HERE / "inputs" / name).glob("*")])


def fuzz(build, name, seconds):
    """What it learns stays in the build folder, for the next run to go on from."""
    folder = build / "runs" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command = [
        build / "fuzz",
        f"--target={name}",
        f"--seconds={seconds}",
        f"-malloc_limit_mb={LARGEST_ALLOCATION_MB}",
        "-entropic_scale_per_exec_time=1",
        "-seed_inputs=" + ",".join(map(str, inputs(name))),
        "corpus",
    ]
    environment = {"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ}
    with open(folder / "log", "w") as log:
        status = subprocess.call(command, cwd=folder, env=environment, stderr=log)
    text = (folder / "log").read_text(errors="replace")
    runs, edges = [("0", "0"), *re.findall(r"^#(\d+).* cov: (\d+)", text, re.M)][-1]
    verdict = f"FAILED, see {folder}/log" if status else "no finding"
    print(f"{name}: over {int(runs):,} runs, {int(edges):,} edges, {verdict}", flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=300, help="of processor time for each")
    options = parser.parse_args()
    for name in set(options.names) - set(TARGETS):
        parser.error(f"{name} is not one of {', '.join(TARGETS)}")
    build = Path(os.environ["HINDCAST_BUILD"]) / "fuzz"
    return not all([fuzz(build, name, options.seconds) for name in options.names or TARGETS])


if __name__ == "__main__":
    sys.exit(main())
