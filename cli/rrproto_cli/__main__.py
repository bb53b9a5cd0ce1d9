"""`python -m rrproto_cli`."""

from rrproto_cli.entry import main

if __name__ == "__main__":
    main()
