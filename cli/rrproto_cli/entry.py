"""The entry point. It imports nothing early, since every spawned worker imports it again."""


def main() -> None:
    from rrproto_cli.app import run

    run()
