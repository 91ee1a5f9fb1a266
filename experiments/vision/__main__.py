"""The paper's vision experiments: `python -m experiments.vision --help` lists the commands."""

from experiments.vision.command import main

if __name__ == "__main__":
    raise SystemExit(main())
