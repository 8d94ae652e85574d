"""`python -m jaxbandit` is the `jaxbandit` command."""

import sys

from jaxbandit.cli import main

if __name__ == "__main__":
    sys.exit(main())
