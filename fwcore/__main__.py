"""`python -m fwcore`, which is also how torchrun starts it."""

import sys

from fwcore.cli.main import main

sys.exit(main())
