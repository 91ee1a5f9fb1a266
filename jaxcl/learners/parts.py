"""The parts that `compose` makes a learner from, and what it takes to write another."""

from jaxcl.learners.agem import project_gradients
from jaxcl.learners.buffers import Reservoir
from jaxcl.learners.coda_prompt import prompt_components
from jaxcl.learners.continual_backprop import replace_least_useful
from jaxcl.learners.der import dark_replay
from jaxcl.learners.er_ace import asymmetric_replay
from jaxcl.learners.ewc import elastic_penalty
from jaxcl.learners.gdumb import balanced_examples, from_scratch
from jaxcl.learners.icarl import binary_distillation, herded_exemplars
from jaxcl.learners.inflora import subspace_adapters
from jaxcl.learners.joint import all_examples
from jaxcl.learners.l2_init import initial_penalty
from jaxcl.learners.l2p import prompt_pool
from jaxcl.learners.lwf import distil
from jaxcl.learners.mas import sensitivity_penalty
from jaxcl.learners.moving_average import moving_average
from jaxcl.learners.olora import orthogonal_adapters
from jaxcl.learners.own_classes import own_classes
from jaxcl.learners.part import Examples, Now, Part, chain, unmasked
from jaxcl.learners.redo import recycle_dormant
from jaxcl.learners.replay import rehearse
from jaxcl.learners.shrink_perturb import shrink_and_perturb
from jaxcl.learners.si import synaptic_penalty
from jaxcl.outputs import is_masked

__all__ = [
    "Examples",
    "Now",
    "Part",
    "Reservoir",
    "all_examples",
    "asymmetric_replay",
    "balanced_examples",
    "binary_distillation",
    "chain",
    "dark_replay",
    "distil",
    "elastic_penalty",
    "from_scratch",
    "herded_exemplars",
    "initial_penalty",
    "is_masked",
    "moving_average",
    "orthogonal_adapters",
    "own_classes",
    "project_gradients",
    "prompt_components",
    "prompt_pool",
    "recycle_dormant",
    "rehearse",
    "replace_least_useful",
    "sensitivity_penalty",
    "shrink_and_perturb",
    "subspace_adapters",
    "synaptic_penalty",
    "unmasked",
]
