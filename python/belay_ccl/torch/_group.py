"""The process group: takes torch.distributed's calls, and picks the communicator for each.

A Python backend has to be a whole ProcessGroup. CPU tensors use a communicator that is made at
once. One for CUDA tensors is made when the GPU is known: by device_id, or from the first tensor.
"""

# PyTorch's stubs describe its C++ class.
# mypy: disable-error-code="override"

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from types import FrameType, SimpleNamespace
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from .. import BelayError, Communicator, InvalidError, UnsupportedError
from ._channel import Channel
from ._guard import raise_unseen_failure
from ._plan import Plan
from ._work import Work

BACKEND = "belay"
LONGEST_TIMEOUT = timedelta(hours=1000)
# Programs post all of their receives before the first send, so to wait for room may be to deadlock.
MAX_IN_FLIGHT = 16384
_BATCH_CODE = inspect.unwrap(dist.batch_isend_irecv).__code__

Tensors: TypeAlias = Sequence[Tensor]


def _has_variable(option: str) -> bool:
    return bool(os.environ.get(f"BELAY_{option.upper()}", "").strip())


def create_group(given: Any, options: Mapping[str, Any] | None) -> BelayProcessGroup:
    """`options` is the caller's pg_options."""
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"pg_options is a dict of Belay's options, not {type(options).__name__}")
    milliseconds = max(min(given.timeout, LONGEST_TIMEOUT) // timedelta(milliseconds=1), 1)
    defaults = {"name": f"torch:{given.group_id}"}
    for name in ("init_timeout", "op_timeout"):
        if not _has_variable(name) or given.timeout != dist.default_pg_timeout:
            defaults[name] = f"{milliseconds}ms"
    if not _has_variable("max_in_flight"):
        defaults["max_in_flight"] = str(MAX_IN_FLIGHT)
    members = given.global_ranks_in_group or range(given.group_size)
    merged = {**defaults, **(options or {})}
    # Never hold: a parked stream would keep the program from its last checkpoint.
    if merged.get("on_failure") != "release":
        merged["on_failure"] = "spread"
    group = BelayProcessGroup(given.store, members, given.group_rank, merged)
    if isinstance(dist.group.WORLD, BelayProcessGroup) and dist.group.WORLD._device_id:
        group._bind(dist.group.WORLD._device_id)
    return group


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise InvalidError(f"a rank gives one tensor to a call, not {len(items)}")
    return items[0]


def _op(opts: Any) -> dist.ReduceOp:
    return opts.reduceOp if opts else dist.ReduceOp(dist.ReduceOp.SUM)


def _root(opts: Any) -> int:
    return int(opts.rootRank) if opts else 0


def _in_any_form(method: Callable[..., Work]) -> Callable[..., Any]:
    """PyTorch turns a short form, such as allreduce(tensor), into the full one and calls again."""

    def dispatch(group: BelayProcessGroup, *arguments: object, **keywords: object) -> Any:
        if arguments and hasattr(arguments[-1], "asyncOp"):
            return method(group, *arguments)
        return getattr(dist.ProcessGroup, method.__name__)(group, *arguments, **keywords)

    return dispatch


def _batch_frame() -> FrameType | None:
    """The call of batch_isend_irecv that a send or receive comes from.

    It tells only C++ backends where a batch starts and ends. Yet transfers that wait for each other
    on a GPU are safe only in one kernel, since streams can share a queue of the hardware.
    """
    frame: FrameType | None = sys._getframe()
    for _ in range(5):
        frame = frame and frame.f_back
        if frame and frame.f_code is _BATCH_CODE:
            return frame
    return None


class BelayProcessGroup(dist.ProcessGroup):
    """What init_process_group("belay") and new_group make."""

    def __init__(
        self, store: dist.Store, members: Sequence[int], rank: int, options: Mapping[str, Any]
    ) -> None:
        super().__init__(rank, len(members))  # type: ignore[call-arg]
        self._store, self._members, self._rank, self._options = store, members, rank, options
        self._name = ""
        self._device_id: torch.device | None = None
        self._everyone = tuple(range(len(members)))
        self._host = Channel(store, members, rank, {**options, "device": "none"})
        self._on_gpu: dict[tuple[int, ...], Channel] = {}
        self._meeting = threading.Lock()
        self._coalesced: Work | None = None
        self._batches: dict[FrameType, Work] = {}

    def communicator(self, device: torch.device | str = "cpu") -> Communicator:
        """The communicator for that device's tensors. The first use of a GPU is a collective."""
        return self._channel(torch.empty(0, device=device).device, self._everyone).comm

    def _channel(self, device: torch.device | None, ranks: tuple[int, ...]) -> Channel:
        if device is None or device.type != "cuda":
            return self._host
        if ranks not in self._on_gpu:
            with self._meeting:
                if ranks not in self._on_gpu:
                    self._on_gpu[ranks] = self._meet(device, ranks)
                    raise_unseen_failure()  # which could not spread to it
        return self._on_gpu[ranks]

    def _meet(self, device: torch.device, ranks: tuple[int, ...]) -> Channel:
        self._host.check()
        place = "cuda" if ranks == self._everyone else f"cuda:{ranks[0]}-{ranks[-1]}"
        options = {**self._options, "device": device.index}
        options["name"] = f"{options['name'][:48]}:{place}"
        store = dist.PrefixStore(place, self._store)
        members = [self._members[rank] for rank in ranks]
        return Channel(store, members, ranks.index(self._rank), options, self._host)

    def _bind(self, device: torch.device) -> None:
        self._channel(device, self._everyone)
        self._device_id = device

    def _new_work(self) -> Work:
        return Work(Plan(self._rank, len(self._members)))

    def _run(self, opts: Any, add: Callable[..., None], *calls: tuple[object, ...]) -> Work:
        """Plans add(*call) for each call, and starts that unless calls are being coalesced."""
        work = self._coalesced or self._new_work()
        for call in calls:
            add(work.plan, *call)
        if work is self._coalesced:
            return work
        return self._start(work, opts is None or opts.asyncOp)

    def _start(self, work: Work, is_async: bool = True) -> Work:
        return work.start(self._channel(work.plan.device, self._everyone), is_async)

    # ---- Collectives ----

    @_in_any_form
    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._run(opts, Plan.allreduce, (_only(tensors), _op(opts)))

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._run(opts, Plan.allreduce, *((tensor, _op(opts)) for tensor in tensors))

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._run(opts, Plan.reduce, (_only(tensors), _op(opts), _root(opts)))

    @_in_any_form
    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._run(opts, Plan.broadcast, (_only(tensors), _root(opts)))

    @_in_any_form
    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        return self._run(opts, Plan.allgather_list, *zip(outputs, inputs, strict=True))

    def allgather_coalesced(
        self, outputs_by_rank: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        outputs = zip(*outputs_by_rank, strict=True)
        return self._run(opts, Plan.allgather_list, *zip(outputs, inputs, strict=True))

    def allgather_into_tensor_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return self._run(opts, Plan.allgather, *zip(outputs, inputs, strict=True))

    def _allgather_base(self, output: Tensor, source: Tensor, opts: Any = None) -> Work:
        return self._run(opts, Plan.allgather, (output, source))

    @_in_any_form
    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        return self._run(opts, Plan.reduce_scatter_list, (_only(outputs), _only(inputs), _op(opts)))

    def reduce_scatter_tensor_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return self._run(opts, Plan.reduce_scatter, *((*pair, _op(opts)) for pair in pairs))

    def _reduce_scatter_base(self, output: Tensor, source: Tensor, opts: Any = None) -> Work:
        return self._run(opts, Plan.reduce_scatter, (output, source, _op(opts)))

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        return self._run(opts, Plan.gather, (_only(outputs or [[]]), _only(inputs), _root(opts)))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        return self._run(opts, Plan.scatter, (_only(outputs), _only(inputs or [[]]), _root(opts)))

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._run(opts, Plan.alltoall_list, (outputs, inputs))

    def alltoall_base(
        self,
        output: Tensor,
        source: Tensor,
        output_rows: Sequence[int],
        source_rows: Sequence[int],
        opts: Any = None,
    ) -> Work:
        return self._run(opts, Plan.alltoall, (output, source, output_rows, source_rows))

    def barrier(self, opts: Any = None) -> Work:
        """Ends when all ranks have reached it, on the host and on their current CUDA streams."""
        has_timeout = opts is not None and opts.timeout > timedelta(0)
        seconds = opts.timeout.total_seconds() if has_timeout else None

        def post(comm: Communicator, stream: torch.cuda.Stream | None) -> Any:
            return comm.barrier(stream=stream, timeout=seconds)

        tokens = [self._host.post(post, None)]
        if gpu := self._on_gpu.get(self._everyone):
            tokens.append(gpu.post(post, torch.cuda.current_stream(gpu.comm.device)))
        return self._new_work().follow(self._host, tokens)

    # The names from PyTorch 2.13 on.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base

    # ---- Sends and receives ----

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._transfer(Plan.send, _only(tensors), peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._transfer(Plan.recv, _only(tensors), peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise UnsupportedError("Belay cannot receive from any rank: give src")

    def _transfer(self, add: Callable[..., None], tensor: Tensor, peer: int, tag: int) -> Work:
        if peer not in self._everyone:
            raise InvalidError(f"there is no rank {peer} in a group of {len(self._everyone)}")
        if self._coalesced:
            return self._run(None, add, (tensor, peer, tag))
        if frame := _batch_frame():
            work = self._batches.pop(frame, None) or self._new_work()
            add(work.plan, tensor, peer, tag)
            if len(work.plan.posts) == len(frame.f_locals["p2p_op_list"]):
                return self._start(work)
            self._batches[frame] = work
            return work
        # The other ranks may never use their GPUs, so two that do must not wait for them.
        is_pair = tensor.is_cuda and self._device_id is None
        ranks = tuple(sorted({self._rank, peer})) if is_pair else self._everyone
        work = self._new_work()
        add(work.plan, tensor, ranks.index(peer), tag)
        return work.start(self._channel(work.plan.device, ranks), True, lane=(add, peer))

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = self._new_work()

    def _end_coalescing(self, device: torch.device) -> Work:
        work, self._coalesced = self._coalesced or self._new_work(), None
        return self._start(work)

    # ---- The way down ----

    def abort(self) -> None:
        for channel in (self._host, *self._on_gpu.values()):
            with contextlib.suppress(BelayError):  # it is destroyed already
                channel.comm.abort("the process group was aborted")
        self.shutdown()

    def shutdown(self) -> None:
        for token in [channel.close() for channel in (self._host, *self._on_gpu.values())]:
            token.wait()

    # ---- What PyTorch otherwise asks of a C++ backend ----

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def _get_backend(self, device: torch.device) -> SimpleNamespace:
        # Only a backend that claims to split is told of device_id. PyTorch never asks this one to
        # split, since bound_device_id stays unset.
        return SimpleNamespace(
            supports_splitting=True,
            supports_coalescing=True,
            supports_tensor_alloc=lambda _device: False,
            eager_connect_single_device=self._bind,
        )
