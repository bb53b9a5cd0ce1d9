"""What a user pays: both services' CPU from their start to the release, with `rrproto submit`.

    python -m benchmarks.services.submit [--reports N]

It keeps to commands and `LocalDeployment`, so that `against` can run it on another commit.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.services.meters import OpenFloor, cpu_seconds, show_cost
from rrproto_cli.local import LocalDeployment

ROLES = ("shuffler", "analyzer")
VALUES = [f"v{number}" for number in range(16)]
# In place of the trial's settings: the real default period, and two workers on any machine.
SETTINGS = {"shuffler": {"sync_seconds": 2}, "analyzer": {"workers": 2}}


def write_inputs(folder: Path, reports: int) -> tuple[Path, Path]:
    task, people = folder / "task.toml", folder / "people.csv"
    task.write_text(
        f'name = "bench"\nquestion = [{{name = "q", type = "category", values = {VALUES}}}]\n'
        'privacy = {epsilon = 1.0, delta = 1e-8, decoys = "off"}\n'
        f"collection = {{min_batch = {reports}}}\n"
    )
    with people.open("w") as file:
        file.write("id,q\n")
        file.writelines(f"{row},{VALUES[row % len(VALUES)]}\n" for row in range(reports))
    return task, people


def measure(task: Path, people: Path, reports: int) -> None:
    so_far: dict[str, dict[str, float]] = {}
    with OpenFloor() as floor, LocalDeployment(**SETTINGS) as deployment:

        def note(stage: str) -> None:
            so_far[stage] = {role: cpu_seconds(deployment.pid(role)) for role in ROLES}

        note("start")
        deployment.add_task(task)
        note("admission")
        command = [sys.executable, "-P", "-m", "rrproto_cli", "submit", "bench", people]
        options = ["--id-column", "id", "--config", deployment.client_config]
        subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
        note("uploads")
        deployment.close_round("bench")
        release = deployment.wait_for_release("bench", timeout=7_200)
        note("release")
    assert (release["state"], release["reports"]) == ("published", reports)
    show_cost(f"{reports:,} reports by submit, start to release", so_far["release"], reports, floor)
    before = dict.fromkeys(ROLES, 0.0)
    for stage, cpu in so_far.items():
        print(
            f"  {stage}:", ", ".join(f"{role} {cpu[role] - before[role]:.2f} s" for role in ROLES)
        )
        before = cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=10**6)
    reports = parser.parse_args().reports
    with tempfile.TemporaryDirectory() as folder:
        measure(*write_inputs(Path(folder), reports), reports)


if __name__ == "__main__":
    main()
