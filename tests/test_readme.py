"""The README works as written, and the docs' links lead somewhere."""

import re

import pytest

from rrproto_cli.local import free_address
from tests.deploy.manual import ROOT, run_shell

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]


def test_the_readmes_steps_give_a_release_twice(tmp_path):
    steps = (ROOT / "README.md").read_text().partition("## On your own data")[2]
    as_shell = {"toml": "cat > poll.toml <<'END'\n{}END\n", "python": "python - <<'END'\n{}END\n"}
    script = "".join(
        as_shell.get(language, "{}").format(block)
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", steps, re.M | re.S)
    )
    addresses = f"--analyzer-address {free_address()} --shuffler-address {free_address()}"
    printed = run_shell(script.replace("init deployment", f"init deployment {addresses}"), tmp_path)
    shares = re.findall(r"^\s*true\s+(\d+\.\d+)%", printed, re.M)
    assert [float(share) for share in shares] == pytest.approx([75, 75], abs=4), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert heading in anchors, f"{path}#{heading}"
