"""This checkout beside another commit, in alternating turns, so that both share the weather.

    python -m benchmarks.services.against COMMIT [PART ...] [--reports N] [--turns N]

Each side runs its own benchmark, with this checkout's meters and this environment's libraries. A
library that only the other commit needs is installed beside that commit's source.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from packaging.requirements import Requirement

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
PARTS = ("submit", "pipeline", "single")
SOURCE_FOLDERS = (".", "cli", "client", "relay", "server", "shuffler")
COST = re.compile(r"^(.+?): .*?(\d+\.\d+) × (?:one open|an empty call)", re.M)


def unpack(commit: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    for name in ("meters.py", "submit.py"):
        shutil.copy(HERE / name, folder / HERE.relative_to(CHECKOUT))
    ours = libraries(CHECKOUT)
    if dropped := [line for name, line in libraries(folder).items() if name not in ours]:
        install = [sys.executable, "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, "--target", folder, *dropped], check=True)


def libraries(tree: Path) -> dict[str, str]:
    project = tomllib.loads((tree / "pyproject.toml").read_text())["project"]
    return {Requirement(line).name: line for line in project["dependencies"]}


def costs(tree: Path, parts: list[str], reports: int) -> Iterator[tuple[str, str]]:
    """Run the parts on one tree's source, and yield each figure's title and ratio."""
    path = os.pathsep.join(str(tree / each) for each in SOURCE_FOLDERS)
    others = [part for part in parts if part != "submit"]
    runs = [["benchmarks.services.submit"]] if "submit" in parts else []
    runs += [["benchmarks.services", *others]] if others else []
    for run in runs:
        command = [sys.executable, "-m", *run, "--reports", str(reports)]
        environment = {**os.environ, "PYTHONPATH": path}
        printed = subprocess.check_output(command, cwd=tree, env=environment, text=True)
        print(printed, end="", flush=True)
        yield from COST.findall(printed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--reports", type=int, default=10**6)
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    ratios: dict[str, dict[Path, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        unpack(options.commit, other := Path(folder))
        sides = [(options.commit, other), ("this checkout", CHECKOUT)]
        for _, tree in sides:  # or one side would pay for compiling
            subprocess.run([sys.executable, "-m", "compileall", "-qq", *packages(tree)], check=True)
        for _ in range(options.turns):
            for name, tree in sides:
                print(f"== {name}", flush=True)
                for title, ratio in costs(tree, options.parts or list(PARTS), options.reports):
                    ratios[title][tree].append(float(ratio))
            sides.reverse()
    print(f"== Medians: {options.commit}, then this checkout")
    for title, found in ratios.items():
        if len(found) == len(sides):
            then, now = median(found[other]), median(found[CHECKOUT])
            print(f"{title}: {then:.2f}, then {now:.2f} ({now / then - 1:+.1%})")


def packages(tree: Path) -> list[Path]:
    return [each for folder in SOURCE_FOLDERS for each in (tree / folder).glob("rrproto*")]


if __name__ == "__main__":
    main()
