"""A communicator among some of a process group's ranks: how they meet, post and lay blame."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
import torch.distributed as dist

from .. import (
    AgainError,
    BelayError,
    Communicator,
    DeadlineError,
    PeerDeadError,
    PeerSilentError,
    Token,
    unique_id,
)
from ._plan import Post

POLL_SECONDS = 0.002
NEWS_SECONDS = 2
LOSSES = (PeerDeadError, PeerSilentError)
# Starts the message of a failure that has spread. The rest numbers the ranks of the first group.
RELAYED = "a related communicator failed: "

open_channels: set[Channel] = set()
os.register_at_fork(after_in_child=open_channels.clear)


@functools.cache
def _also_torchs(kind: type) -> type[BelayError]:
    """Programs written for other backends catch DistBackendError or RuntimeError."""
    members = {"__module__": "belay_ccl", "__reduce__": lambda self: (kind, self.args, vars(self))}
    return type(kind.__name__, (kind, dist.DistBackendError), members)


class Channel:
    """`members` are global ranks. Waiting for them ends early if `witness` fails."""

    def __init__(
        self,
        store: Any,
        members: Sequence[int],
        rank: int,
        options: Mapping[str, Any],
        witness: Channel | None = None,
    ) -> None:
        self.members = members
        self._raised: set[str] = (
            set()
        )  # the failures, of any group, that the program has been given
        self._streams: dict[object, torch.cuda.Stream] = {}
        # A key for each reader, which deletes it: a store can outlive a group of the same name.
        keys = [f"belay/{member}" for member in members]
        try:
            if rank == 0:
                identity = unique_id()
                for key in keys[1:]:
                    store.set(key, identity)
            else:
                identity = self._take(store, keys[rank], witness)
            everything = {**options, "rank": rank, "size": len(members)}
            self.comm = Communicator(unique_id=identity, wait=False, **everything)
            self._await_ready(witness)
        except BelayError as error:
            raise self.explain(error) from None
        open_channels.add(self)

    def _take(self, store: Any, key: str, witness: Channel | None) -> bytes:
        deadline = time.monotonic() + store.timeout.total_seconds()
        while witness and not store.check([key]):
            witness.check()
            if time.monotonic() > deadline:
                raise DeadlineError(f"rank {self.members[0]} has not come to its first CUDA call")
            time.sleep(POLL_SECONDS)
        identity = bytes(store.get(key))
        store.delete_key(key)
        return identity

    def _await_ready(self, witness: Channel | None) -> None:
        try:
            while not self.comm.ready.wait(POLL_SECONDS):
                if witness:
                    witness.check()
        except BaseException:
            self.comm.abort("it stopped waiting for the other ranks")
            self.comm.destroy()
            raise

    def post(self, post: Post, stream: torch.cuda.Stream | None) -> Token[None]:
        """Waits for room, which the deadlines of what is in flight bound."""
        while True:
            try:
                return post(self.comm, stream=stream)
            except AgainError:
                time.sleep(POLL_SECONDS / 10)
            except BelayError as error:
                raise self.explain(error) from None

    def wait(self, token: Token[None], seconds: float | None = None) -> bool:
        try:
            return token.wait(seconds)
        except BelayError as error:
            raise self.explain(error) from None

    def stream(self, lane: object) -> torch.cuda.Stream:
        """Work in one lane holds up no other."""
        if lane not in self._streams:
            # Apart from the streams of ordinary priority, on which futures run their callbacks.
            self._streams[lane] = torch.cuda.Stream(self.comm.device, priority=-1)
        return self._streams[lane]

    def check(self) -> None:
        if failure := self.comm.failure:
            raise self.explain(failure)

    @property
    def has_raised(self) -> bool:
        return str(self.comm.failure).removeprefix(RELAYED) in self._raised

    def explain(self, error: BelayError) -> BelayError:
        """The error to raise, which blames a global rank."""
        if isinstance(error, dist.DistBackendError):
            return error
        message, culprit = str(error), self._global(error.rank)
        if message.startswith(RELAYED):
            if culprit is None and isinstance(error, LOSSES):
                culprit = _lost_rank()
            if culprit is not None:
                message += f"; that is global rank {culprit}"
        elif culprit != error.rank:
            message += f"; rank {error.rank} of this group is global rank {culprit}"
        explained = _also_torchs(cast(type, type(error)))(message)
        explained.rank, explained.op = culprit, error.op
        if error.op is not None:
            # One error stands for all that have come so far, and for where it is about to spread.
            for channel in (self, *open_channels.copy()):
                causes = (error, channel.comm.failure) if channel in open_channels else (error,)
                channel._raised |= {str(each).removeprefix(RELAYED) for each in causes if each}
        return explained

    def _global(self, rank: int | None) -> int | None:
        return self.members[rank] if rank is not None and rank < len(self.members) else rank

    def close(self) -> Token[None]:
        open_channels.discard(self)
        return self.comm.destroy()


def _lost_rank() -> int | None:
    """For a loss outside the group. The default group hears of each, but later if it is idle."""
    deadline = time.monotonic() + NEWS_SECONDS
    while open_channels and time.monotonic() < deadline:
        for channel in open_channels.copy():
            if isinstance(failure := channel.comm.failure, LOSSES) and failure.rank is not None:
                return channel._global(failure.rank)
        time.sleep(POLL_SECONDS)
    return None
