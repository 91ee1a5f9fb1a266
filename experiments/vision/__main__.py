"""The paper's vision experiments: `python -m experiments.vision table1|table2|figures|docs`."""

from experiments.vision.command import main

if __name__ == "__main__":
    raise SystemExit(main())
