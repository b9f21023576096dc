"""`python -m fedelm_cli`."""

import sys

from fedelm_cli.main import main

sys.exit(main())
