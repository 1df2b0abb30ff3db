"""Scenarios: torch.distributed's calls on the default group, against what Gloo makes of them."""

import importlib
import itertools
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp
from torch_jobs import Job, in_group

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
ARITHMETIC = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]


def numbers(seed: int, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """So small that every type holds their sums and products exactly."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(2 if dtype is torch.bool else 5, shape, generator=generator).to(dtype)


def on_device(job: Job, value: Any, is_strided: bool) -> Any:
    if isinstance(value, list):
        return [on_device(job, each, is_strided) for each in value]
    if not isinstance(value, Tensor):
        return value
    if not is_strided:
        return value.to(job.device, copy=True)
    return torch.stack([value, value], dim=-1).to(job.device)[..., 0]


def compare(
    job: Job, gloo: ProcessGroup, call: Callable[..., Any], *arguments: Any, **keywords: Any
) -> None:
    """Every argument must end as with Gloo: blocking and contiguous, then neither."""
    copies = [on_device(job, list(arguments), is_strided) for is_strided in (False, True)]
    call(*arguments, group=gloo, **keywords)
    call(*copies[0], **keywords)
    call(*copies[1], async_op=True, **keywords).wait()
    job.assert_same(copies, [list(arguments)] * 2, (call.__name__, keywords))


@in_group
def reductions(job: Job, gloo: ProcessGroup) -> None:
    cases = [*itertools.product(FLOATS + INTEGERS, ARITHMETIC), (torch.complex64, ReduceOp.SUM)]
    for dtype, op in [*cases, *itertools.product(INTEGERS, BITWISE)]:
        source = numbers(job.rank, job.size, 37, dtype=dtype)
        total = source.clone()
        compare(job, gloo, dist.all_reduce, total, op=op)

        # Gloo overwrites the inputs of these.
        at_root, share = source.to(job.device, copy=True), source[0].to(job.device, copy=True)
        dist.reduce_scatter_tensor(share, at_root, op=op)
        dist.reduce(at_root, dst=1, op=op)
        job.assert_same(share, total[job.rank], (dtype, op))
        job.assert_same(at_root, total if job.rank == 1 else source, (dtype, op))

    for dtype in (*FLOATS, torch.int16):
        total = numbers(job.rank, 1001)
        mean = (total * job.size).to(job.device, dtype)
        dist.all_reduce(total, group=gloo)
        dist.all_reduce(mean, op=ReduceOp.AVG)
        job.assert_same(mean, total.to(dtype), dtype)


@in_group
def moves(job: Job, gloo: ProcessGroup) -> None:
    rank, size = job.rank, job.size
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.bool):

        def fresh(*shape: int, seed: int = 0, dtype: torch.dtype = dtype) -> Tensor:
            return numbers(100 * rank + seed, *shape, dtype=dtype)

        parts = [fresh(5, 3, seed=seed) for seed in range(1, size + 1)]
        compare(job, gloo, dist.broadcast, fresh(7, 3), src=size - 1)
        compare(job, gloo, dist.broadcast, fresh(0), src=0)
        compare(job, gloo, dist.scatter, fresh(5, 3), *[parts] * (rank == 1), src=1)
        compare(job, gloo, dist.gather, fresh(5, 3, seed=9), *[parts] * (rank == 1), dst=1)
        compare(job, gloo, dist.all_gather, parts, fresh(5, 3))
        compare(job, gloo, dist.all_gather_into_tensor, fresh(5 * size, 3, seed=1), fresh(5, 3))
        compare(job, gloo, dist.all_to_all_single, fresh(2 * size, 3, seed=1), fresh(2 * size, 3))
        taken = [(2 * peer + rank) % 3 for peer in range(size)]
        given = [(2 * rank + peer) % 3 for peer in range(size)]
        output, source = fresh(sum(taken), 3, seed=1), fresh(sum(given), 3)
        rows = {"output_split_sizes": taken, "input_split_sizes": given}
        compare(job, gloo, dist.all_to_all_single, output, source, **rows)

        outputs = list(torch.zeros_like(output, device=job.device).split(taken))
        dist.all_to_all(outputs, list(source.to(job.device).split(given)))
        job.assert_same(torch.cat(outputs), output, dtype)
    dist.barrier()


@in_group
def lists_of_any_sizes(job: Job, gloo: ProcessGroup) -> None:
    for counts in ([4] * job.size, list(range(job.size))):
        total = numbers(job.rank, sum(counts))
        sources = list(total.to(job.device, copy=True).split(counts))
        dist.all_reduce(total, group=gloo)
        share = torch.zeros(counts[job.rank], device=job.device)
        dist.reduce_scatter(share, sources)
        job.assert_same(share, total.split(counts)[job.rank], counts)
        dist.all_gather(sources, share)
        job.assert_same(torch.cat(sources), total, counts)


@in_group
def premultiplied_sums(job: Job, gloo: ProcessGroup) -> None:
    total = numbers(job.rank, job.size, 33)
    source = total.clone()
    dist.all_reduce(total, group=gloo)
    # PyTorch hands NCCL a bfloat16 factor as a float.
    dtypes = [dtype for dtype in FLOATS if job.backend == "belay" or dtype is not torch.bfloat16]
    for dtype in dtypes:
        for factor in (0.5, torch.tensor([0.5], dtype=dtype, device=job.device)):
            op = dist._make_nccl_premul_sum(factor)  # type: ignore[arg-type]
            data = source.to(job.device, dtype, copy=True)
            share = torch.zeros_like(data[0])
            dist.reduce_scatter_tensor(share, data, op=op)
            dist.all_reduce(data, op=op)
            job.assert_same([data, share], [total.to(dtype) / 2, total[job.rank].to(dtype) / 2])


@in_group
def bool_stays_0_or_1(job: Job, _: ProcessGroup) -> None:
    everyone = torch.stack([numbers(rank, 99, dtype=torch.bool) for rank in range(job.size)])
    either, both = everyone.any(0), everyone.all(0)
    cases = list(zip(ARITHMETIC, (either, both, both, either), strict=True))
    if job.backend == "belay":
        cases += zip(BITWISE, (both, either, everyone.sum(0) % 2 == 1), strict=True)
    for op, expected in cases:
        data = everyone[job.rank].to(job.device, copy=True)
        dist.all_reduce(data, op=op)
        job.assert_same(data.view(torch.uint8), expected.to(torch.uint8), op)


@in_group
def sends_and_receives(job: Job, _: ProcessGroup) -> None:
    # As the first use of the GPU, and without the other ranks.
    data = numbers(job.rank, 6, 5).to(job.device).t()
    if job.rank == job.size - 1:
        dist.send(data, 0, tag=7)
    elif job.rank == 0:
        dist.recv(data, job.size - 1, tag=7)
        job.assert_same(data, numbers(job.size - 1, 6, 5).t())

    # So large that no send ends before its receive has started.
    right, left = (job.rank + 1) % job.size, (job.rank - 1) % job.size
    mine = torch.full([4_000_000], job.rank, device=job.device)
    theirs, small = torch.full_like(mine, -1), torch.zeros(3, 2, device=job.device).t()
    ring = [dist.P2POp(dist.isend, each, right) for each in (mine, small + job.rank)]
    ring += [dist.P2POp(dist.irecv, each, left) for each in (theirs, small)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    job.assertTrue(bool((theirs == left).all() and (small == left).all()))


@in_group
def many_receives_before_the_first_send(job: Job, _: ProcessGroup) -> None:
    """More than Belay's own max_in_flight, and than Python's stack has room for."""
    peer, count = 1 - job.rank, 400 if job.device.type == "cuda" else 600
    values = torch.arange(count, device=job.device)
    mine, theirs = values + job.rank, torch.full_like(values, -1)
    batch = [dist.P2POp(dist.irecv, each, peer) for each in theirs]
    batch += [dist.P2POp(dist.isend, each, peer) for each in mine]
    for work in dist.batch_isend_irecv(batch):
        work.get_future().wait()
    job.assert_same(theirs, values + peer)


@in_group
def a_callback_may_wait_for_a_future(job: Job, _: ProcessGroup) -> None:
    """Each of rank 0's operations is still pending when its future is made."""

    def start(turn: str) -> torch.futures.Future[list[Tensor]]:
        if job.rank == 1:
            job.store.wait([turn])
        return dist.all_reduce(data, async_op=True).get_future()  # type: ignore[no-any-return]

    def sum_again(_: object) -> None:
        second = start("second")
        job.store.set("second", "")
        second.wait()
        is_done.set()

    data, is_done = torch.ones(3), threading.Event()
    start("first").then(sum_again)
    job.store.set("first", "")
    job.assertTrue(is_done.wait(20))
    job.assert_same(data, torch.full([3], 4.0))


@in_group
def new_groups(job: Job, _: ProcessGroup) -> None:
    for members in ([0, job.size - 1], [1], list(range(job.size))[1:]):
        group = dist.new_group(members)
        if job.rank in members:
            data = torch.tensor([job.rank + 1], device=job.device)
            dist.all_reduce(data, group=group)
            job.assertEqual(int(data), sum(members) + len(members))
            data += job.rank
            dist.broadcast(data, src=members[-1], group=group)
            job.assertEqual(int(data), sum(members) + len(members) + members[-1])
            dist.destroy_process_group(group)


@in_group
def other_forms(job: Job, gloo: ProcessGroup) -> None:
    """Objects, functional collectives, coalescing, futures, polling, and a deep queue."""
    names: list[object] = [None] * job.size
    dist.all_gather_object(names, "x" * job.rank)
    job.assertEqual(names, ["x" * rank for rank in range(job.size)])

    world, total = dist.group.WORLD, numbers(job.rank, job.size * 4)
    assert world is not None
    source = total.to(job.device, copy=True)
    dist.all_reduce(total, group=gloo)
    share = functional.reduce_scatter_tensor(source, "sum", 0, world)
    job.assert_same(functional.all_gather_tensor(share, 0, world) + 0, total)
    twice = functional.all_reduce(source, "max", world)
    dist.broadcast(twice, src=0)
    job.assertTrue(bool((twice >= source).all()))

    short_form = source.clone()
    world.allreduce(short_form).wait()
    job.assert_same(short_form, total)

    pair = [source.clone(), source * 2]
    with dist._coalescing_manager(device=job.device):
        for each in pair:
            dist.all_reduce(each)
    job.assert_same(pair, [total, total * 2])

    future = dist.all_reduce(source.clone(), async_op=True).get_future()
    job.assert_same(future.then(lambda done: done.value()[0] + 1).wait(), total + 1)

    parts = [torch.zeros_like(source) for _ in range(job.size)]
    work = dist.all_gather(parts, source, async_op=True)
    while not work.is_completed():
        pass
    job.assert_same(sum(parts), total)

    narrow = dist.new_group(pg_options={"max_in_flight": 2})
    many = [source.clone() for _ in range(20)]
    for work in [dist.all_reduce(each, group=narrow, async_op=True) for each in many]:
        work.wait()
    job.assert_same(many, [total] * len(many))


@in_group
def streams_order_memory_and_graphs(job: Job, _: ProcessGroup) -> None:
    """On a GPU, behind a kernel that keeps the stream busy while the host runs ahead."""
    dist.all_reduce(torch.ones(1, device=job.device) * 2)
    before = torch.cuda.memory_allocated()
    torch.cuda._sleep(200_000_000)
    sums = torch.zeros(8, device=job.device)
    for index in range(len(sums)):
        data = torch.full([1 << 20], float(index), device=job.device)
        dist.all_reduce(data)
        sums[index] = data[-1]
    job.assertLess(torch.cuda.memory_allocated() - before, 2 * data.nbytes)
    job.assert_same(sums, torch.arange(8.0) * job.size)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(data)
        dist.all_reduce(data, async_op=True).wait()
    for value in (1.0, 2.0):
        data.fill_(value)
        graph.replay()
        job.assert_same(data, torch.full_like(data, value * job.size**2))


@in_group
def bad_calls_are_refused_and_harm_nothing(job: Job, _: ProcessGroup) -> None:
    data = torch.ones(4, device=job.device)
    half = dist._make_nccl_premul_sum(0.5)
    refusals: dict[str, Callable[[], object]] = {
        "AVG does not apply to torch.bool": lambda: dist.all_reduce(data > 0, op=ReduceOp.AVG),
        "BOR does not apply to torch.float32": lambda: dist.all_reduce(data, op=ReduceOp.BOR),
        "cannot hold the factor 0.5": lambda: dist.all_reduce(data.int(), op=half),
        "dense, local tensors": lambda: dist.all_reduce(data.to_sparse()),
        "has 1 tensors for": lambda: dist.all_gather([data], data),
        "send has 4 elements and recv 5": lambda: dist.all_gather_into_tensor(
            data.new_ones(5), data
        ),
        "do not add up": lambda: dist.all_to_all_single(data, data + 1, [9] * job.size, []),
        "give src": lambda: dist.recv(data),
        "no rank 77": lambda: dist.isend(data, group_dst=77),
        "gpu_engine": lambda: dist.new_group(pg_options={"gpu_engine": "steam"}),
    }
    for words, call in refusals.items():
        job.assertRaisesRegex(Exception, words, call)
    dist.all_reduce(data)
    job.assert_same(data, torch.full([4], float(job.size)))


@in_group
def tags_out_of_order_are_an_error(job: Job, _: ProcessGroup) -> None:
    if job.rank == 0:
        dist.send(torch.ones(3), 1, tag=1)
    elif job.rank == 1:
        with job.assertRaisesRegex(dist.DistBackendError, "tag 2 met rank 0's send with tag 1"):
            dist.recv(torch.ones(3), 0, tag=2)


@in_group
def timeouts(job: Job, _: ProcessGroup) -> None:
    """A wait that times out harms nothing. The group's own timeout fails the group."""
    backend = importlib.import_module("belay_ccl.torch")
    data = torch.ones(3)
    if job.rank == 1:
        job.store.wait(["has waited"])
    work = dist.all_reduce(data, async_op=True)
    if job.rank == 0:
        job.assertRaisesRegex(RuntimeError, "goes on", work.wait, timedelta(milliseconds=20))
        job.store.set("has waited", "")
    work.wait()
    job.assert_same(data, torch.full([3], 2.0))
    backend.check()

    hasty = dist.new_group(timeout=timedelta(seconds=0.3), pg_options={"init_timeout": "100s"})
    dist.barrier()
    if job.rank == 0:
        with job.assertRaisesRegex(dist.DistBackendError, "300ms|0.3s"):
            dist.all_reduce(data, group=hasty)
        job.assertRaises(dist.DistBackendError, backend.check)
    dist.barrier()
    dist.destroy_process_group(hasty)
    backend.check()
