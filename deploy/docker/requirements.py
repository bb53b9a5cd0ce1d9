"""Print what the image needs to build and to run rrproto, one requirement a line."""

import sys
import tomllib
from pathlib import Path

pyproject = tomllib.loads(Path(sys.argv[1]).read_text())
project = pyproject["project"]
print(*project["dependencies"], *project["optional-dependencies"]["postgres"], sep="\n")
if "--build" in sys.argv:
    print(*pyproject["build-system"]["requires"], sep="\n")
