"""What the methods that replay from a reservoir share: when it is filled, and drawn from."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxcl import prng
from jaxcl.errors import require_count
from jaxcl.learners.part import Examples, Now, Part
from jaxcl.learners.reservoir import MAX_SIZE, Reservoir
from jaxcl.types import Key, Tree


class Stocked(NamedTuple):
    """The memory during a task, where every step writes to the buffer.

    Each step draws the next one's examples after it has written. If it read first, XLA would copy
    the whole buffer to keep the two apart.
    """

    buffer: Reservoir
    drawn: Examples

    @property
    def filled(self) -> jax.Array:
        return self.buffer.filled


def buffered(
    name: str,
    size: int,
    batch_size: int | None,
    *,
    every_step: bool,
    batches: int = 1,
    keep: Callable[[Now], Tree] | None = None,
) -> Part:
    """A part that replays `batches` batches at each step, and lacks only a loss for them."""
    require_count("buffer_size", size, maximum=MAX_SIZE)
    if batch_size is not None:
        require_count("replay_batch_size", batch_size, maximum=MAX_SIZE)

    def init(now: Now) -> Reservoir:
        return Reservoir.empty(size, now.info, now.batch, keep and keep(now))

    def draw(now: Now, key: Key, buffer: Reservoir) -> Examples:
        return buffer.draw(key, batches * (batch_size or now.training.batch_size), now.info)

    def store_task(now: Now) -> Now:
        buffer = now.memory.offer(now.key, now.info, now.batch, keep and keep(now))
        return now.replace(memory=buffer)

    def stocked(now: Now, key: Key, buffer: Reservoir) -> Now:
        return now.replace(memory=Stocked(buffer, draw(now, key, buffer)))

    def store_minibatch(now: Now) -> Now:
        # On a CPU each use of JAX's default generator is a loop, which a small step would feel.
        offer_key, draw_key = jax.random.split(prng.unrolled(now.key))
        offered = now.batch_info, now.batch, keep and keep(now)
        return stocked(now, draw_key, now.memory.buffer.offer_in_place(offer_key, *offered))

    part = Part(name, init=init, every_head=True)
    if not every_step:
        return part._replace(
            replay=lambda now: draw(now, now.key, now.memory), after_task=store_task
        )
    return part._replace(
        before_task=lambda now: stocked(now, now.key, now.memory),
        replay=lambda now: now.memory.drawn,
        after_step=store_minibatch,
        after_task=lambda now: now.replace(memory=now.memory.buffer),
    )
