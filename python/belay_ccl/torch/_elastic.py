"""Data-parallel training that goes on when ranks are lost, and takes in new ones.

A step counts only if all ranks that go on agree that they hold its average. Until then each keeps
its own gradients, so after a loss the survivors average again and compute nothing twice.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from enum import IntEnum
from types import TracebackType
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from .. import (
    Agreement,
    Communicator,
    DeadlineError,
    DeviceError,
    ExcludedError,
    FailedError,
    InvalidError,
    Loss,
    MismatchError,
    NoQuorumError,
    PeerDeadError,
    should_join,
)

# A failure that comes back this often, with nobody lost, will not be mended by shrinking.
MOST_VAIN_TRIES = 3
# From agree, shrink or grow, these say that the others may be going on without this rank.
LEFT_BEHIND = (ExcludedError, NoQuorumError, DeadlineError)


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class State(IntEnum):
    """What a rank has to offer to the others."""

    NONE = 0
    INITIAL = 1
    CURRENT = 2


class _LeftBehind(Exception):
    pass


class Bucket:
    """The gradients of one type, end to end, and then a mark for each that a rank has."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self._parameters = parameters
        counts = [parameter.numel() for parameter in parameters]
        self._flat = parameters[0].new_empty(sum(counts) + len(counts))
        *parts, self._marks = self._flat.split([*counts, len(counts)])
        self._parts = [part.view_as(like) for part, like in zip(parts, parameters, strict=True)]

    def pack(self) -> Tensor:
        self._marks.fill_(1)
        pairs = []
        for index, (parameter, part) in enumerate(zip(self._parameters, self._parts, strict=True)):
            if parameter.grad is None:
                part.zero_()
                self._marks[index] = 0
            else:
                pairs.append((part, parameter.grad.to_dense()))
        _copy_all(pairs)
        return self._flat.view(self._flat.dtype.to_real())

    def unpack(self) -> None:
        """A parameter that no rank has used keeps None, so that the optimizer skips it."""
        pairs = []
        marks = self._marks.tolist()
        for parameter, part, mark in zip(self._parameters, self._parts, marks, strict=True):
            if not mark:
                continue
            if parameter.grad is None or parameter.grad.is_sparse:
                parameter.grad = torch.empty_like(parameter)
            pairs.append((parameter.grad, part))
        _copy_all(pairs)


def _copy_all(pairs: list[tuple[Tensor, Tensor]]) -> None:
    if pairs:
        with torch.no_grad():
            targets, sources = zip(*pairs, strict=True)
            torch._foreach_copy_(targets, sources)


class ElasticDataParallel:
    """Takes the place of DistributedDataParallel and of the process group. For one thread.

        with ElasticDataParallel(model, optimizer) as job:
            for step in job.steps(1000):
                optimizer.zero_grad()
                loss(model, batch(step, job.rank, job.size)).backward()
                if job.commit():
                    optimizer.step()

    `others` are the optimizer and whatever else has a state_dict that a joiner needs, such as a
    scheduler. All ranks start with the state of the first. A replacement joins the running job, as
    does any process with join=True. The other keywords are Belay's options.
    """

    def __init__(
        self, model: nn.Module, *others: Stateful, join: bool = False, **options: Any
    ) -> None:
        devices = {parameter.device for parameter in model.parameters()}
        if len(devices) != 1:
            raise InvalidError(f"the model needs parameters on one device, and has {len(devices)}")
        (device,) = devices
        self.step = 0  # how many steps are committed
        self.losses: list[Loss] = []  # the ranks that were left out while this one was a member
        self._model, self._stateful = model, (model, *others)
        self._options: dict[str, Any] = options | {
            "device": device.index if device.type == "cuda" else "none",
            "on_failure": "release",
        }
        self._buckets: dict[tuple[int, ...], Bucket] = {}
        self._last: Agreement | None = None  # what the last commit has left to do
        self._is_member = True
        if join or should_join():
            self._state = State.NONE
            self.comm = Communicator.join(**self._options)
        else:
            self._state = State.INITIAL
            self.comm = Communicator(**self._options)
        try:
            self._regroup(needs_state=True)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    @property
    def rank(self) -> int:
        """Like size, it can change in commit and between steps."""
        return self.comm.rank

    @property
    def size(self) -> int:
        return self.comm.size

    @property
    def slot(self) -> int:
        """The rank at the start, which a replacement inherits."""
        return self.comm.slot()

    def steps(self, stop: int) -> Iterator[int]:
        """Counts from the job's next step up to `stop`. Between steps it admits joiners."""
        while self.step < stop:
            self._regroup(needs_state=False)
            step = self.step
            if step < stop:
                yield step
                if self._is_member and self.step == step:
                    raise RuntimeError(f"step {step} has ended without a commit()")

    def commit(self) -> bool:
        """Replaces the gradients by their average over the ranks that go on, and counts the step.

        False: the others have gone on without this rank, which must not apply the step. It joins
        again before the next.
        """
        if not self._is_member:
            return False
        buckets = self._current_buckets()
        try:
            self._last = self._until_all_have(lambda: self._average(buckets))
        except _LeftBehind:
            self._is_member = False
            return False
        for bucket in buckets:
            bucket.unpack()
        self.step += 1
        return True

    def close(self) -> None:
        """Leaves the job. Ranks that have steps left go on without this one."""
        self.comm.destroy().wait()

    def __enter__(self) -> ElasticDataParallel:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.comm.__exit__(kind, error, traceback)

    # ---- Averaging ----

    def _current_buckets(self) -> list[Bucket]:
        """Parameters may be frozen or thawed between steps."""
        by_type: dict[torch.dtype, list[nn.Parameter]] = {}
        for parameter in self._model.parameters():
            if parameter.requires_grad:
                by_type.setdefault(parameter.dtype, []).append(parameter)
        wanted = {tuple(map(id, parameters)): parameters for parameters in by_type.values()}
        self._buckets = {key: self._buckets.get(key) or Bucket(wanted[key]) for key in wanted}
        return list(self._buckets.values())

    def _average(self, buckets: list[Bucket]) -> None:
        for token in [self.comm.allreduce(bucket.pack(), op="avg") for bucket in buckets]:
            token.wait()

    # ---- Membership ----

    def _until_all_have(self, action: Callable[[], None]) -> Agreement:
        """Repeats the action, among fewer ranks each time, until it has worked at all of them."""
        vain_tries = 0
        while True:
            failure = None
            try:
                action()
            except FailedError as error:
                is_own_gpu = isinstance(error, DeviceError) and error.rank == self.rank
                if is_own_gpu or isinstance(error, MismatchError) or not self.comm.failure:
                    raise
                failure = error
            try:
                agreement = self.comm.agree(int(failure is None)).result()
            except LEFT_BEHIND as error:
                raise _LeftBehind from error
            if agreement.flags:
                return agreement
            cause = failure or self.comm.failure
            self._move(self.comm.shrink)
            vain_tries = 0 if self.comm.losses else vain_tries + 1
            if vain_tries == MOST_VAIN_TRIES:
                raise cause or FailedError("another rank keeps failing")

    def _move(self, derive: Callable[[], Communicator]) -> None:
        try:
            old, self.comm = self.comm, derive()
        except LEFT_BEHIND as error:
            raise _LeftBehind from error
        old.destroy()
        self.losses += self.comm.losses

    def _regroup(self, needs_state: bool) -> None:
        """Between steps, where every member's state is the same."""
        while True:
            last, self._last = self._last, None
            try:
                if not self._is_member:
                    self._join_again()
                    needs_state = True
                elif last and (last.joiners or last.failed):
                    self._move(self.comm.grow if last.joiners else self.comm.shrink)
                    needs_state = last.joiners > 0
                if needs_state and self._until_all_have(self._share_state).failed:
                    self._move(self.comm.shrink)
                return
            except _LeftBehind:
                self._is_member = False

    def _join_again(self) -> None:
        others = [self.comm.address(rank) for rank in range(self.size) if rank != self.rank]
        self.comm.destroy().wait()
        self._state = State.NONE
        self._options["root"] = others
        self.comm = Communicator.join(**self._options)
        self._is_member = True

    # ---- Sending the state ----

    def _share_state(self) -> None:
        offers = torch.empty(self.size, dtype=torch.int64, device="cpu")
        self.comm.allgather(offers.new_tensor([self._state]), offers).wait()
        best, root = int(offers.max()), int(offers.argmax())
        if best == State.NONE:
            raise PeerDeadError("all ranks that held the state were lost before they had sent it")
        if root == self.rank:
            self._state = State.CURRENT
        if self.size == 1 or offers.min() == State.CURRENT:
            return
        stream = io.BytesIO()
        if root == self.rank:
            torch.save((self.step, [each.state_dict() for each in self._stateful]), stream)
        length = offers.new_tensor([stream.tell()])
        self.comm.broadcast(length, root=root).wait()
        data = stream.getbuffer() if root == self.rank else bytearray(int(length))
        self.comm.broadcast(data, root=root).wait()
        if self._state != State.CURRENT:
            self.step, states = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
            for each, state in zip(self._stateful, states, strict=True):
                each.load_state_dict(state)
            self._state = State.CURRENT
