"""Turns the tensors of a torch.distributed call into Belay's operations, and posts nothing.

Belay takes contiguous memory of the types that it knows. Any other tensor is staged: copied before
the operation if it is an input, and afterwards if it is an output.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .. import Communicator, InvalidError, MismatchError, Op, Token, UnsupportedError, group

# Called with the communicator and stream=.
Post: TypeAlias = Callable[..., Token[None]]

_OPS: dict[str, Op] = {
    "SUM": "sum",
    "PREMUL_SUM": "sum",
    "AVG": "avg",
    "PRODUCT": "prod",
    "MIN": "min",
    "MAX": "max",
}
# For bytes that hold 0 or 1. An exclusive or is the lowest bit of the sum.
_BITWISE_OPS: dict[str, Op] = {"BAND": "min", "BOR": "max", "BXOR": "sum"}
_BOOL_OPS: dict[str, Op] = {"SUM": "max", "PRODUCT": "min", "MIN": "min", "MAX": "max"}


def _plain(tensor: Tensor) -> Tensor:
    """The tensor's memory, out of autograd's sight."""
    if hasattr(tensor, "trigger_wait"):  # the result of a functional collective
        tensor = tensor.trigger_wait()
    if tensor.layout is not torch.strided or hasattr(tensor, "__tensor_flatten__"):
        kind = tensor.layout if tensor.layout is not torch.strided else type(tensor).__name__
        raise UnsupportedError(f"Belay moves dense, local tensors, and this is a {kind}")
    return tensor.data


def _flat(tensor: Tensor) -> Tensor:
    """A view if there can be one, and else a copy."""
    dense = _plain(tensor).resolve_conj().resolve_neg().contiguous()
    return dense.as_strided([dense.numel()], [1])


def _lent(data: object) -> object:
    """The same memory, without a claim on it."""
    if not isinstance(data, Tensor) or not data.numel():
        return data
    storage = torch._C._construct_storage_from_data_pointer(
        data.data_ptr(), data.device, data.nbytes
    )
    return data.new_empty(0).set_(storage)


def _concatenate(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([_flat(tensor) for tensor in tensors])


def _bit_positions(device: torch.device) -> Tensor:
    return torch.arange(8, dtype=torch.uint8, device=device)


class Reduction:
    """One of PyTorch's operators on one type, in terms of those that Belay has."""

    def __init__(self, op: ReduceOp, dtype: torch.dtype) -> None:
        state: Any = op.__getstate__()  # the only way to the factor of a PREMUL_SUM
        kind, factor = state
        self._dtype = dtype
        self._is_bitwise = kind.name in _BITWISE_OPS
        is_integer = not dtype.is_floating_point and not dtype.is_complex
        if self._is_bitwise:
            ours = _BITWISE_OPS[kind.name] if is_integer else None
        elif dtype.is_complex and kind.name in ("PRODUCT", "MIN", "MAX"):
            ours = None
        else:
            ours = (_BOOL_OPS if dtype is torch.bool else _OPS).get(kind.name)
        if ours is None:
            raise InvalidError(f"ReduceOp.{kind.name} does not apply to {dtype}")
        self.keywords: dict[str, Any] = {"op": ours}
        if factor is not None:
            if is_integer and float(factor) % 1:
                raise InvalidError(f"{dtype} cannot hold the factor {float(factor)}")
            exact = torch.as_tensor(factor, dtype=torch.float64, device=_device_of(factor))
            self.keywords["scale"] = _flat(exact.to(self._carrier()))

    def _carrier(self) -> torch.dtype:
        if self._is_bitwise or self._dtype is torch.bool:
            return torch.uint8
        return torch.int32 if self._dtype is torch.int16 else self._dtype.to_real()

    def encode(self, flat: Tensor) -> Tensor:
        """What Belay reduces in place of `flat`; a view of it, if that will do."""
        if self._is_bitwise:
            return (flat.view(torch.uint8)[:, None] >> _bit_positions(flat.device) & 1).view(-1)
        if self._dtype is torch.int16:
            return flat.to(torch.int32)
        return flat if flat.dtype is self._carrier() else flat.view(self._carrier())

    def decode(self, flat: Tensor) -> Tensor:
        if self._is_bitwise:
            bits = (flat.view(-1, 8) & 1) << _bit_positions(flat.device)
            return bits.sum(1, dtype=torch.uint8).view(self._dtype)
        return flat if self._dtype is torch.int16 else flat.view(self._dtype)


def _device_of(factor: Tensor | float) -> torch.device:
    return factor.device if isinstance(factor, Tensor) else torch.device("cpu")


class Plan:
    """What one Work posts, and what is left to do when that has ended OK."""

    def __init__(self, rank: int, size: int) -> None:
        self._rank = rank
        self._size = size
        self.device: torch.device | None = None
        self.posts: list[Post] = []
        self.has_transfers = False
        # On the caller's own CUDA stream, PyTorch reuses memory in stream order. Holding it until
        # the operation ends would keep every layer that FSDP has gathered, as the host runs ahead.
        self.is_lent = False
        self.results: list[Tensor] = []
        self.afterwards: list[Callable[[], object]] = []
        self.used_afterwards: list[Tensor] = []

    def allreduce(self, tensor: Tensor, op: ReduceOp) -> None:
        reduction = Reduction(op, tensor.dtype)
        data = self._output(tensor, reduction)
        self._add(Communicator.allreduce, data, **reduction.keywords)

    def reduce(self, tensor: Tensor, op: ReduceOp, root: int) -> None:
        reduction = Reduction(op, tensor.dtype)
        is_root = root == self._rank
        data = self._output(tensor, reduction) if is_root else reduction.encode(_flat(tensor))
        self._add(Communicator.reduce, data, root=root, **reduction.keywords)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self._add(Communicator.broadcast, self._output(tensor), root=root)

    def allgather(self, output: Tensor, source: Tensor) -> None:
        self._add(Communicator.allgather, _flat(source), self._output(output))

    def allgather_list(self, outputs: Sequence[Tensor], source: Tensor) -> None:
        if self._are_even(outputs):
            self._add(Communicator.allgather, _flat(source), self._outputs(outputs))
            return
        self._check_own_part(outputs, source)
        for root, output in enumerate(outputs):
            self._add(Communicator.broadcast, _flat(source), self._output(output), root=root)

    def reduce_scatter(self, output: Tensor, source: Tensor, op: ReduceOp) -> None:
        reduction = Reduction(op, source.dtype)
        send, recv = reduction.encode(_flat(source)), self._output(output, reduction)
        self._add(Communicator.reduce_scatter, send, recv, **reduction.keywords)

    def reduce_scatter_list(self, output: Tensor, sources: Sequence[Tensor], op: ReduceOp) -> None:
        if self._are_even(sources):
            self.reduce_scatter(output, _concatenate(sources), op)
            return
        self._check_own_part(sources, output)
        reduction = Reduction(op, output.dtype)
        recv = self._output(output, reduction)
        for root, source in enumerate(sources):
            send = reduction.encode(_flat(source))
            self._add(Communicator.reduce, send, recv, root=root, **reduction.keywords)

    def gather(self, outputs: Sequence[Tensor], source: Tensor, root: int) -> None:
        recv = None
        if root == self._rank:
            self._require_even(outputs)
            recv = self._outputs(outputs)
        self._add(Communicator.gather, _flat(source), recv, root=root)

    def scatter(self, output: Tensor, sources: Sequence[Tensor], root: int) -> None:
        send = None
        if root == self._rank:
            self._require_even(sources)
            send = _concatenate(sources)
        self._add(Communicator.scatter, send, self._output(output), root=root)

    def alltoall(
        self, output: Tensor, source: Tensor, output_rows: Sequence[int], source_rows: Sequence[int]
    ) -> None:
        send, recv = _flat(source), self._output(output)
        if not output_rows and not source_rows:
            self._add(Communicator.alltoall, send, recv)
            return
        counts = self._counts(source, source_rows), self._counts(output, output_rows)
        self._add(Communicator.alltoallv, send, counts[0], recv, counts[1])

    def alltoall_list(self, outputs: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
        send_counts = [source.numel() for source in sources]
        recv_counts = [output.numel() for output in outputs]
        send, recv = _concatenate(sources), self._outputs(outputs)
        self._add(Communicator.alltoallv, send, send_counts, recv, recv_counts)

    def send(self, tensor: Tensor, peer: int, tag: int) -> None:
        self._transfer(Communicator.send, _flat(tensor), peer, _tag_cell(tensor, tag))

    def recv(self, tensor: Tensor, peer: int, tag: int) -> None:
        cell = _tag_cell(tensor, tag)
        if cell is not None:
            self.afterwards.append(partial(_check_tag, cell, tag, peer))
        self._transfer(Communicator.recv, self._output(tensor), peer, cell)

    def _transfer(self, method: Post, data: Tensor, peer: int, tag: Tensor | None) -> None:
        def tagged(comm: Communicator, data: Tensor, stream: None) -> Token[None]:
            with group() as token:  # so that no other thread comes between the two
                method(comm, tag, peer)
                method(comm, data, peer)
            return token

        self.has_transfers = True
        if tag is None:
            self._add(method, data, peer)
        else:
            self._add(tagged, data)

    def _add(self, method: Post, *arguments: object, **keywords: object) -> None:
        def post(comm: Communicator, stream: torch.cuda.Stream | None) -> Token[None]:
            given = map(_lent, arguments) if self.is_lent else arguments
            return method(comm, *given, stream=stream, **keywords)

        device = next(each.device for each in arguments if isinstance(each, Tensor))
        if self.device not in (None, device):
            raise InvalidError(f"one call has tensors on both {self.device} and {device}")
        self.device = device
        self.posts.append(post)

    def _output(self, tensor: Tensor, reduction: Reduction | None = None) -> Tensor:
        """Memory for Belay that starts as the tensor, and that the tensor ends as."""
        self.results.append(tensor)
        target = _plain(tensor)
        data = reduction.encode(_flat(target)) if reduction else _flat(target)
        if data.data_ptr() != target.data_ptr():
            self._copy_afterwards(target, data, reduction)
        return data

    def _outputs(self, tensors: Sequence[Tensor]) -> Tensor:
        """Memory for Belay whose parts the tensors end as."""
        self.results += tensors
        targets = [_plain(tensor) for tensor in tensors]
        counts = [target.numel() for target in targets]
        data = targets[0].new_empty(sum(counts))
        for target, part in zip(targets, data.split(counts), strict=True):
            self._copy_afterwards(target, part, None)
        return data

    def _copy_afterwards(self, target: Tensor, data: Tensor, reduction: Reduction | None) -> None:
        def copy() -> None:
            target.copy_((reduction.decode(data) if reduction else data).view(target.shape))

        self.afterwards.append(copy)
        self.used_afterwards += (target, data)

    def _are_even(self, tensors: Sequence[Tensor]) -> bool:
        if len(tensors) != self._size:
            raise InvalidError(f"the list has {len(tensors)} tensors for {self._size} ranks")
        return len({tensor.numel() for tensor in tensors}) == 1

    def _require_even(self, tensors: Sequence[Tensor]) -> None:
        if not self._are_even(tensors):
            raise InvalidError("the tensors of the list differ in size")

    def _check_own_part(self, parts: Sequence[Tensor], own: Tensor) -> None:
        """Here, since a refusal between several posts would leave the ranks out of step."""
        listed = parts[self._rank].numel()
        if listed != own.numel():
            raise InvalidError(f"the list has {listed} elements for this rank, not {own.numel()}")

    def _counts(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        rows = rows or [len(tensor) // self._size] * self._size
        if sum(rows) != len(tensor):
            raise InvalidError(f"the split sizes {rows} do not add up to {len(tensor)} rows")
        return [count * tensor.shape[1:].numel() for count in rows]


def _tag_cell(tensor: Tensor, tag: int) -> Tensor | None:
    """Belay matches by order. Programs for Gloo count on tags, so there they are checked."""
    return torch.tensor([tag], device="cpu") if tensor.is_cpu else None


def _check_tag(cell: Tensor, tag: int, peer: int) -> None:
    if int(cell) != tag:
        raise MismatchError(
            f"a receive with tag {tag} met rank {peer}'s send with tag {int(cell)}: "
            "Belay matches them in the order in which they are posted"
        )
