"""The `clflow` command."""

import signal
import sys

from ._clflow import command


def main() -> int:
    """Runs the command with this process's arguments, and returns its exit status."""
    # The command stops itself on Ctrl-C, and Python must not raise an exception for it afterwards.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return command(["clflow", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
