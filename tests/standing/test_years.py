"""A task's work does not grow with its age. benchmarks/standing.py times three years."""

from tests.standing.years import live_months


def test_the_last_month_of_a_year_takes_no_more_work_than_the_second(life):
    _, second, *_, last = live_months(life, 12)
    for kind in second.keys() - {"seconds"}:
        # Steps are counted in bunches, and a lookup among random ids can end a step earlier.
        assert last[kind] <= second[kind] * (1.03 if kind.endswith("steps") else 1), kind
    releases = life.rig.releases()
    assert len({each["period_start"] for each in releases}) == len(releases) == 360
    assert [each["revision"] for each in releases[15::30]] == list(range(12))
    assert life.keys_kept() == 30
