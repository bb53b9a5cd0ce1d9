"""Lays out `rrproto-client` so that it shares no installed file with `rrproto`.

pip deletes a shared file with either owner. So this distribution keeps its packages in a private
folder, and puts loader.py in the place of each.
"""

import shutil
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PRIVATE = "_rrproto_client"
NOT_FOR_CLIENTS = {"service", "__pycache__"}


class LayOut(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = Path(mkdtemp())
        root = Path(self.root)
        # An sdist carries its own copy of the core.
        core = (root if (root / "PKG-INFO").exists() else root.parent) / "rrproto"
        parts = [part for part in core.iterdir() if part.name not in NOT_FOR_CLIENTS]
        files = {part: f"rrproto/{part.name}" for part in parts}
        if self.target_name == "wheel":
            files[root / "rrproto_client"] = "rrproto_client"
            files = {source: f"{PRIVATE}/{target}" for source, target in files.items()}
            for package in ("rrproto", "rrproto_client"):
                shutil.copy(root / "distribution/loader.py", self._scratch / f"{package}.py")
            # For type checkers and editors, which do not run the loader.
            (self._scratch / "rrproto_client.pth").write_text(f"{PRIVATE}\n")
            files |= {path: path.name for path in self._scratch.iterdir()}
        build_data["force_include"] |= {str(source): target for source, target in files.items()}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch)
