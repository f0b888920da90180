"""`python -m sfp`, which is how the workflow's rules start their jobs."""

import atexit
import gc

from sfp.cli import main

# Most jobs are mostly imports, and the collector's passes over those take a sixth of their time.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
main()
