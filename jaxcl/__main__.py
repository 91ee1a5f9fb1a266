"""`python -m jaxcl` is the same as `jaxcl`."""

from jaxcl.cli import main

raise SystemExit(main())
