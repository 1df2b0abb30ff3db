"""Keeps the output of a failed GPU operation from the optimizer. Any thread may call it.

On a GPU, waiting only orders streams, and a failed operation lets its stream run on. So operations
whose outputs have been handed over are remembered, and the host waits for their verdicts at the end
of a backward pass and before an optimizer's step. Those verdicts cover what peers have sent, too:
with on_failure=spread, a peer that has a wrong output fails its other groups
before it can pass it on.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .. import Token
from ._channel import Channel, open_channels

NO_BACKWARD = -1

_unconfirmed: dict[Token[None], Channel] = {}  # oldest first
_watched_backward = NO_BACKWARD


def hand_over(tokens: Iterable[Token[None]], channel: Channel) -> None:
    """The program is about to use the outputs, which may yet turn out to be wrong."""
    for older in list(_unconfirmed):
        if not older.done() or older.exception():
            break
        _unconfirmed.pop(older, None)
    _unconfirmed.update(dict.fromkeys(tokens, channel))
    _confirm_after_backward()


def _confirm_all() -> None:
    """A failure is raised each time, until the program has seen it and destroyed the group."""
    for token, channel in _unconfirmed.copy().items():
        if channel in open_channels or not channel.has_raised:
            channel.wait(token)
        _unconfirmed.pop(token, None)


def raise_unseen_failure() -> None:
    """Waits for no healthy operation."""
    for token, channel in _unconfirmed.copy().items():
        if channel.comm.failure and not channel.has_raised:
            channel.wait(token)


def _confirm_after_backward() -> None:
    global _watched_backward  # noqa: PLW0603
    backward = torch._C._current_graph_task_id()
    if backward not in (NO_BACKWARD, _watched_backward):
        _watched_backward = backward
        # Queued twice to come last, so that DDP and FSDP first give the GPU all of their work.
        queue = torch.autograd.Variable._execution_engine.queue_callback
        queue(lambda: queue(_confirm_all))


def check() -> None:
    """Waits for the operations whose outputs are in use, and raises if any group has failed."""
    _confirm_all()
    for channel in list(open_channels):
        channel.check()


register_optimizer_step_pre_hook(lambda *_: _confirm_all())
os.register_at_fork(after_in_child=_unconfirmed.clear)
