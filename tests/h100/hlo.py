"""What would slow a GPU, in the text of an optimised program. Each check lists its findings."""

import math
import re
from typing import NamedTuple

INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = (.*?) ([a-z][\w-]*)\((.*)")
CALLED = re.compile(r"(?:body|condition|calls|to_apply|computations?)=(\{.*?\}|%[\w.-]+)")
TRANSFERS = {"infeed", "outfeed", "send", "recv"}
HOST_MEMORY = "S(5)"
WITHOUT_WRITING = {"parameter", "get-tuple-element", "tuple", "bitcast", "while", "conditional"}
WITHOUT_WRITING |= {"opt-barrier", "call"}
IN_PLACE = {"scatter", "dynamic-update-slice"}


class Instruction(NamedTuple):
    result: str
    operation: str
    rest: str
    inside: tuple["Instruction", ...]
    """The loops, branches and fusions around it, from the outermost."""

    @property
    def sizes(self):
        shapes = re.findall(r"\[([\d,]+)\]", self.result)
        return [math.prod(map(int, shape.split(","))) for shape in shapes]

    @property
    def depth(self):
        """1 in the loop over tasks, and more in a task's own loops."""
        return sum(outer.operation == "while" for outer in self.inside)

    def field(self, pattern):
        return found[1] if (found := re.search(pattern, self.rest)) else ""

    def __repr__(self):
        origin = self.field(r'op_name="(.*?)"')
        return f"{self.operation} of {self.result[:60]} in {origin}"


def instructions(text):
    bodies = dict(re.findall(r"^(?:ENTRY )?(%\S+) .*\{\n((?:\s+.*\n)+?)\}", text, re.M))

    def walk(name, inside):
        for line in bodies[name].splitlines():
            yield (own := Instruction(*INSTRUCTION.match(line).groups(), inside))
            for called in re.findall(r"%[\w.-]+", " ".join(CALLED.findall(own.rest))):
                yield from walk(called, (*inside, own))

    return list(walk(re.search(r"^ENTRY (%\S+)", text, re.M)[1], ()))


def host_transfers(program):
    return [
        each
        for each in program
        if each.operation in TRANSFERS
        or HOST_MEMORY in each.result
        or "callback" in each.field(r'custom_call_target="(.*?)"')
    ]


def dynamic_control(program):
    """The host must fetch the condition of these. Whether a whole task runs is its own business."""

    def is_dynamic(each):
        if each.operation == "conditional":
            return each.depth != 1 or len(each.inside) > 1
        return each.operation == "while" and "known_trip_count" not in each.rest

    return list(filter(is_dynamic, program))


def rewrites(program, values):
    """What writes a whole buffer of so many values, or several runs' buffers, in a task's loops."""
    updated = {id(outer) for each in program if each.operation in IN_PLACE for outer in each.inside}
    return [
        each
        for each in program
        if each.depth > 1
        and each.inside[-1].operation != "fusion"
        and each.operation not in WITHOUT_WRITING | IN_PLACE
        and id(each) not in updated
        and any(size and size % values == 0 for size in each.sizes)
    ]


def cudnn_calls(program):
    return [each for each in program if each.field(r'custom_call_target="(__cudnn\$conv)')]


def slow_convolutions(program, kernel_side):
    """Those left to XLA's own loops, and kernels' gradients whose window is a whole image."""

    def side(call):
        return max(map(int, call.field(r"window=\{size=([\dx]+)").split("x")))

    own = [each for each in program if each.operation == "convolution"]
    return own + [call for call in cudnn_calls(program) if side(call) > kernel_side]
