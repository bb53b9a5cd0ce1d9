"""Write 12,000 made-up answers to the staff survey: python make_answers.py FILE"""

import csv
import random
import sys
from pathlib import Path

PEOPLE = 12_000
USUAL_HOURS = {"Engineering": 41, "Sales": 46, "Support": 37}
OBSTACLES = {"Workload": 35, "Pay": 28, "Manager": 17, "Tools": 12, "Commute": 5, "Noise": 3}


def write_answers(path: Path) -> None:
    chance = random.Random(0)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["team", "Looking for another job?", "Biggest obstacle", "Hours last week"])
        for _ in range(PEOPLE):
            (team,) = chance.choices(list(USUAL_HOURS), [5, 3, 2])
            (looking,) = chance.choices(["Yes", "No", ""], [22, 70, 8])
            (obstacle,) = chance.choices(list(OBSTACLES), list(OBSTACLES.values()))
            writer.writerow([team, looking, obstacle, round(chance.gauss(USUAL_HOURS[team], 6))])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_answers(Path(sys.argv[1]))
