"""Peak memory and CPU time of reading a data file, at two sizes.

python benchmarks/reading_files.py [ROWS]
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from rrproto.questions.category import BooleanQuestion, CategoryQuestion
from rrproto.questions.number import NumberQuestion
from rrproto_cli.files.answers import AnswerFile

CITIES = tuple(f"city {n}" for n in range(100))
QUESTIONS = (
    CategoryQuestion(name="city", column="city", values=CITIES),
    NumberQuestion(name="hours", column="hours", minimum=0, maximum=99),
    BooleanQuestion(name="smokes", column="smokes"),
)


def write_rows(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write("id;city;hours;smokes\n")
        file.writelines(f"u{n};{CITIES[n % 100]};{n % 97},5;{n % 2}\n" for n in range(rows))


def check(path: Path) -> tuple[int, float, float]:
    """Return the rows, the CPU seconds and the process's peak MiB."""
    start = time.process_time()
    rows = AnswerFile(path, QUESTIONS, id_column="id").clients
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return rows, time.process_time() - start, peak


def main(most: int) -> None:
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        for size in (most // 10, most):
            path = Path(folder, "people.csv")
            write_rows(path, size)
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                rows, seconds, peak = fresh.submit(check, path).result()
            print(f"{rows:>11,} rows: {seconds:6.1f} s of CPU, peak {peak:.0f} MiB", flush=True)
            peaks.append(peak)
    print(f"Ten times the rows take {peaks[1] / peaks[0]:.2f} times the memory.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
