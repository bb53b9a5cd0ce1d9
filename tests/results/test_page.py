"""The results page: its size, and how a real browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from rrproto.presentation.page import render
from tests.results import samples

STATUS = {
    "state": "active",
    "explanation": "Round 4 is open.",
    "budget": {"name": "default", "rule": "sum", "epsilon": 8.0, "spent_epsilon": 1.0001},
}

# The page runs no script, so a second page frames it and reports what the browser made of it.
PROBE = """
<iframe src="page.html" width="1100"></iframe><iframe src="page.html" width="340"></iframe>
<pre id="report"></pre>
<script>
onload = () => report.textContent = JSON.stringify(Array.from(window.frames, frame => {
  const page = frame.document, all = selector => [...page.querySelectorAll(selector)];
  const width = element => element.getBoundingClientRect().width;
  return {
    title: page.title,
    injected: all("script, img, b").length,
    requests: frame.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    labels: all(".bars tbody th").map(cell => cell.textContent),
    bars: all(".bars rect").map(width),
    trends: all(".trend polyline").map(line => [line.points.length, width(line)]),
    budget: page.querySelector("#budget dd").textContent,
    colours: ["color", "backgroundColor"].map(name => frame.getComputedStyle(page.body)[name]),
  };
}));
</script>
"""


@pytest.fixture(scope="module", params=["light", "dark"])
def seen(request, tmp_path_factory):
    chromium = shutil.which("chromium")
    if chromium is None:
        assert not os.environ.get("CI"), "CI must install chromium"
        pytest.skip("chromium is not installed")
    folder = tmp_path_factory.mktemp("page")
    releases = [*map(samples.release, range(3)), samples.withheld(3)]
    (folder / "page.html").write_text(render("poll", releases, STATUS), encoding="utf-8")
    (folder / "probe.html").write_text(PROBE)
    command = [
        *(chromium, "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *("--allow-file-access-from-files", "--enable-logging=stderr", "--dump-dom"),
        f"--blink-settings=preferredColorScheme={int(request.param == 'light')}",
        f"--user-data-dir={folder / 'profile'}",
        (folder / "probe.html").as_uri(),
    ]
    browser = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "Content Security Policy" not in browser.stderr
    report = re.search(r'<pre id="report">(.*?)</pre>', browser.stdout, re.DOTALL)[1]
    return request.param, json.loads(html.unescape(report))


def test_a_browser_shows_it_on_a_desktop_and_a_phone(seen):
    scheme, frames = seen
    assert len(frames) == 2
    for frame in frames:
        assert frame["title"] == "poll · rrproto"
        assert (frame["injected"], frame["requests"], frame["overflow"]) == (0, 0, 0)
        assert frame["labels"][:3] == list(samples.HOSTILE[:3])
        assert {"no answer", "platform=ios", "50% below", "tea", "[1]"} < set(frame["labels"])
        assert frame["bars"][0] > 150
        assert frame["bars"][1] / frame["bars"][0] == pytest.approx(0.2 / 0.5, abs=0.05)
        assert frame["trends"]
        assert all(points == 3 and width > 100 for points, width in frame["trends"])
        assert frame["budget"] == "6.99 of 8"
        ink, paper = (sum(map(int, re.findall(r"\d+", each))) / 3 for each in frame["colours"])
        assert (paper - ink if scheme == "light" else ink - paper) > 180


def test_the_page_forbids_scripts_and_requests_and_states_the_privacy():
    page = html.unescape(render("poll", [samples.release(), samples.withheld(1)], STATUS))
    assert "default-src 'none'; style-src 'sha256-" in page
    assert "only the local epsilon protects a person: 6.87" in page
    assert "Round 1 was withheld: too few reports were valid" in page
    assert "Round 4 is open." in page


def test_a_task_without_releases_has_a_page():
    assert "Nothing is published yet" in render("poll", [], STATUS)


def test_many_values_and_rounds_give_a_small_page_and_are_not_all_read():
    class Archive:
        read = 0

        def __reversed__(self):
            for number in reversed(range(10_000)):
                self.read += 1
                yield samples.release(number, questions)

    for values, most_read in ((5, 60), (200_000, 4)):
        archive, questions = Archive(), [samples.large_question(values)]
        page = render("poll", archive, STATUS)
        assert len(page) < 100_000
        assert f"v{values - 1}<" in page
        assert archive.read == most_read
