"""`python -m aioopenfeature`."""

import sys

from aioopenfeature._cli import main

if __name__ == "__main__":
    sys.exit(main())
