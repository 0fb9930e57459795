"""python -m mmasim"""

import sys

from mmasim.cli import main

if __name__ == "__main__":
    sys.exit(main())
