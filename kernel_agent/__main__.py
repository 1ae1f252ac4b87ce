"""`python -m kernel_agent`."""

import sys

from kernel_agent.cli import main

sys.exit(main())
