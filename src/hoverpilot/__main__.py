"""The entry point of `python -m hoverpilot`."""

import sys

from hoverpilot.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
