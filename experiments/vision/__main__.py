"""The paper's vision experiments: `python -m experiments.vision table1|table2|figures|docs`."""

import sys

from experiments.vision.command import main

sys.exit(main())
