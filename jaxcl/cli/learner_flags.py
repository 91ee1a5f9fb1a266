"""The flags that choose a model and a learner. Each is named after a factory's argument."""

import argparse


def _widths(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 400,400") from None


def add_learner_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add("--model", metavar="NAME", help="mlp (default), linear, cnn or resnet18")
    add("--weights", metavar="ID|FILE", help="resnet18: pretrained weights, or `random`")
    add("--frozen", action="store_true", default=None, help="resnet18: train the head only")
    add("--heads", metavar="KIND", help="shared (default), or task for a head per task")
    add("--hidden", type=_widths, metavar="W,W", help="hidden widths (mlp: 400,400)")

    add = parser.add_argument_group("training").add_argument
    add("--learner", metavar="NAME", help="sgd (default), ewc, si, replay, vi, bayes_head or align")
    add("--learning-rate", type=float, metavar="LR", help="default 0.001")
    add("--epochs", type=int, metavar="N", help="a task (default 1)")
    add("--min-steps", type=int, metavar="N", help="a task; small tasks get more epochs")
    add("--batch-size", type=int, metavar="N", help="default 128")
    add("--optimizer", metavar="NAME", help="one of optax's, such as sgd (default adam)")
    add("--weight-decay", type=float, metavar="W", help="decoupled, as in AdamW (default 0)")
    add("--anneal", action=argparse.BooleanOptionalAction, help="shrink steps to 0 over each task")
    add("--posterior-scale", type=float, metavar="S", help="the weights' deviation (default 0.01)")
    add("--strength", type=float, help="the penalty's weight (ewc: 100, si: 1)")
    add("--buffer-size", type=int, metavar="N", help="kept (replay: 1,000, bayes_head: 10,000)")
    add("--fisher-examples", type=int, metavar="N", help="ewc: for the Fisher (default: all)")
    add("--kl-weight", type=float, metavar="W", help="vi: the KL's training weight (default 1e-5)")
    add("--prior-scale", type=float, metavar="S", help="vi: the first prior's deviation (0.22)")
    add("--learn-scale", action="store_true", default=None, help="vi: train the deviations too")

    add = parser.add_argument_group("the bayes_head learner").add_argument
    add("--head-width", type=int, metavar="N", help="features under the head (default 32)")
    add("--head-steps", type=int, metavar="N", help="down the certificate, a task (default 60)")
    add("--head-learning-rate", type=float, metavar="LR", help="for those steps (default 0.4)")
    add("--prior-tasks", type=float, metavar="N", help="heads a vague prior counts for (default 2)")
    add("--replay-examples", type=int, metavar="N", help="before each task (default 10,000)")
    add("--shift", type=int, metavar="PIXELS", help="move replayed images this far (default 0)")
    add("--input-dropout", type=float, metavar="P", help="zero replayed inputs (default 0)")
