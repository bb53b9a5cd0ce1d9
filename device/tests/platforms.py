"""The command that runs each platform's app on the packages that device/Makefile built."""

import os
import subprocess
from pathlib import Path

APPS = Path(__file__).with_name("apps")
BUILD = Path(__file__).parents[2] / "build"
PACKAGES = BUILD / "device"
WEB_FILES = {
    **{f"/{path.name}": path for path in APPS.glob("*.js")},
    **{f"/rrproto/{path.name}": path for path in (PACKAGES / "web").glob("*")},
}


def commands(folder, url, analyzer, shuffler, pins):
    """SWIFT_APP adds Swift: it is the program that `swift build` makes of apps/."""
    given = (analyzer, shuffler, *pins)
    found = {"kotlin": [*_kotlin(folder), url, folder / "kotlin", *given]}
    if swift := os.environ.get("SWIFT_APP"):
        found["swift"] = [swift, url, folder / "swift", *given]
    found["web"] = [
        *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={folder / 'web'}",
        # It stays open for a debugger, on a port of its own choice.
        "--remote-debugging-port=0",
        f"{url}/?analyzer={analyzer}&shuffler={shuffler}",
    ]
    return found


def _kotlin(folder):
    tools, jna = BUILD / "tools/kotlin", BUILD / "tools/jna"
    libraries = f"{PACKAGES}/kotlin/rrproto.jar:{jna}/usr/share/java/jna.jar:{jna}"
    compiler, java = tools / "libexec/kotlin/bin/kotlinc", tools / "lib/jvm"
    subprocess.run(
        [compiler, APPS / "App.kt", "-classpath", libraries, "-d", folder / "app.jar"],
        env={**os.environ, "JAVA_HOME": str(java)},
        check=True,
    )
    return [
        java / "bin/java",
        "--enable-native-access=ALL-UNNAMED",
        f"-Djna.library.path={PACKAGES}/kotlin",
        "-classpath",
        f"{folder}/app.jar:{libraries}:{tools}/libexec/kotlin/lib/kotlin-stdlib.jar",
        "AppKt",
    ]
