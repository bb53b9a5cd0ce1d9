"""The reference figures, for the tests and the benchmark."""

import csv
from pathlib import Path

from rrproto.accounting import ideal_randomizer, shuffled_epsilon


def rows(name):
    lines = Path(__file__).with_name(f"{name}.csv").read_text().splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def randomizer_of(row):
    size = int(row["domain_size"]) if row["domain_size"] else None
    return ideal_randomizer(row["mechanism"], float(row["local_epsilon"]), size)


def epsilon_of(row):
    return shuffled_epsilon(
        randomizer_of(row),
        clients=int(row["clients"]),
        delta=float(row["delta"]),
        rounds=int(row.get("rounds", 1)),
    ).epsilon
