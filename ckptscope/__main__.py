"""`python -m ckptscope`."""

import sys

from ckptscope.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
