"""Figures 4, 5 and 8 of the paper, from the same runs as Table 3."""

from experiments.oracle_runs import parser, results
from jaxcl.report.oracle import oracle_figure

PANELS = {
    4: {
        "(a) swap, linear": ("swap", "linear"),
        "(b) alternating, linear": ("alternating", "linear"),
    },
    5: {
        "(a) gradual, 100 hidden units": ("gradual", "mlp-100"),
        "(b) gradual, 4,000 hidden units": ("gradual", "mlp-4000"),
    },
    8: {
        "(a) swap, 100 hidden units": ("swap", "mlp-100"),
        "(b) alternating, 100 hidden units": ("alternating", "mlp-100"),
    },
}


def main() -> None:
    command = parser(__doc__)
    command.add_argument("figure", type=int, choices=PANELS)
    options = command.parse_args()
    panels = {title: results(*row, options) for title, row in PANELS[options.figure].items()}
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / f"oracle_figure{options.figure}.png"
    oracle_figure(panels).savefig(path, dpi=100)
    print(path)


if __name__ == "__main__":
    main()
