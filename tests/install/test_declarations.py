"""What the two distributions declare. `make install-test` installs them."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
FULL, LIGHT = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    for folder in (ROOT, ROOT / "client")
)


def test_the_light_distribution_is_part_of_the_full_one():
    assert set(LIGHT["dependencies"]) < set(FULL["dependencies"])
    for key in ("version", "requires-python"):
        assert LIGHT[key] == FULL[key]


def test_the_light_distribution_declares_the_libraries_that_the_sdk_imports():
    graph = grimp.build_graph(
        "rrproto_client", "rrproto", include_external_packages=True, cache_dir=None
    )
    reached = graph.find_upstream_modules("rrproto_client", as_package=True)
    assert not [name for name in reached if name.startswith("rrproto.service")]
    # `Reader.frame` alone needs pandas, and says so when it is missing. The extension is optional.
    optional = {"pandas", "rrproto_native"}
    libraries = {name.partition(".")[0] for name in reached} - {"rrproto", *optional}
    lines = [*LIGHT["dependencies"], *LIGHT["optional-dependencies"]["postgres"]]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    providers = packages_distributions()
    for library in libraries - sys.stdlib_module_names - {"pydantic_core"}:
        assert declared & set(map(canonicalize_name, providers[library])), library


def test_requests_has_no_warning_about_our_dependencies():
    subprocess.run([sys.executable, "-W", "error", "-c", "import requests"], check=True)
