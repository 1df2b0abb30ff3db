"""Scenarios: DDP and FSDP2, healthy and through a failure. Nothing here imports Belay."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import ProcessGroup
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch_jobs import Job, in_group

STEPS = 8


def new_model(device: torch.device | str, seed: int = 0) -> nn.Sequential:
    torch.manual_seed(seed)
    layers = (nn.Linear(16, 301), nn.Tanh(), nn.Linear(301, 301), nn.Tanh(), nn.Linear(301, 1))
    return nn.Sequential(*layers).to(device)


def new_optimizer(model: nn.Module) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5)


def loss_of(model: nn.Module, step: int, rank: int) -> Any:
    inputs = torch.randn(64, 16, generator=torch.Generator().manual_seed(100 * step + rank))
    inputs = inputs.to(next(model.parameters()).device)
    return (model(inputs) - inputs[:, :1]).square().mean()


def train(model: nn.Module, rank: int, steps: int = STEPS) -> list[float]:
    optimizer, losses = new_optimizer(model), []
    for step in range(steps):
        optimizer.zero_grad()
        loss = loss_of(model, step, rank)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def expect_gloos_losses(job: Job, gloo: ProcessGroup, model: nn.Module) -> None:
    expected = train(DistributedDataParallel(new_model("cpu"), process_group=gloo), job.rank)
    job.assertLess(expected[-1], expected[0] / 2)
    torch.testing.assert_close(train(model, job.rank), expected, rtol=1e-3, atol=0)


def sharded(job: Job, mesh: DeviceMesh) -> nn.Module:
    model = new_model(job.device)
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    return model


@in_group
def ddp(job: Job, gloo: ProcessGroup) -> None:
    for options in ({}, {"find_unused_parameters": True, "gradient_as_bucket_view": True}):
        model = new_model(job.device, seed=job.rank)
        wrapped = DistributedDataParallel(model, bucket_cap_mb=0.1, **options)  # type: ignore[arg-type]
        expect_gloos_losses(job, gloo, wrapped)


@in_group
def fsdp2(job: Job, gloo: ProcessGroup) -> None:
    mesh = init_device_mesh(job.device.type, (job.size,))
    expect_gloos_losses(job, gloo, sharded(job, mesh))

    with_divisor: Any = sharded(job, mesh)  # which makes it a PREMUL_SUM
    with_divisor.set_gradient_divide_factor(job.size * 4.0)
    plain: Any = sharded(job, mesh)
    for model in (with_divisor, plain):
        loss_of(model, 0, job.rank).backward()
    gradients = [model[4].weight.grad.full_tensor() for model in (with_divisor, plain)]
    torch.testing.assert_close(gradients[0] * 4, gradients[1])


def with_device_id(job: Job) -> None:
    """Every group's GPU communicator then exists from the start."""
    ranks: Any = {"rank": job.rank, "world_size": job.size}
    dist.init_process_group(job.backend, store=job.store, device_id=job.device, **ranks)
    try:
        data = torch.full([5], job.rank + 1.0, device=job.device)
        for group in (None, dist.new_group()):
            (dist.send if job.rank == 0 else dist.recv)(data, 1 - job.rank, group=group)
            job.assert_same(data, torch.ones(5))
            data += job.rank
        mesh = init_device_mesh("cuda", (2, 1), mesh_dim_names=("replicas", "shards"))
        expect_gloos_losses(job, dist.new_group(backend="gloo"), sharded(job, mesh))
    finally:
        dist.destroy_process_group()


def resnet_losses(job: Job, engine: str) -> list[float]:
    import torchvision

    def note_size(_: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
        sizes.append(bucket.buffer().numel())
        return allreduce_hook(group, bucket)

    os.environ["BELAY_GPU_ENGINE"] = engine
    group, sizes, losses = dist.new_group(), list[int](), []
    torch.manual_seed(job.rank)
    with job.device:
        resnet = torchvision.models.resnet101(num_classes=10, zero_init_residual=True)
        images, labels = torch.randn(8, 3, 32, 32), torch.arange(8)
    model = DistributedDataParallel(resnet, process_group=group, bucket_cap_mb=200)
    model.register_comm_hook(None, note_size)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.002)
    for _ in range(6):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    del os.environ["BELAY_GPU_ENGINE"]
    job.assertGreater(max(sizes), 42_500_000)
    return losses


@in_group
def resnet_on_both_engines(job: Job, _: ProcessGroup) -> None:
    torch.backends.cudnn.deterministic = True
    losses = resnet_losses(job, "copy")
    print("losses on the copy engine:", losses)
    job.assertEqual(losses, resnet_losses(job, "kernel"))
    job.assertLess(losses[-1], losses[0] * 0.75)


# ---- Failures. The last rank is the culprit ----


def weights_of(parameters: Iterable[Tensor]) -> list[Tensor]:
    local = (each.to_local() if isinstance(each, DTensor) else each for each in parameters)
    return [each.detach().clone() for each in local]


def fail_late(job: Job, fail: Callable[[], object]) -> None:
    """Once all ranks have finished their earlier work, the last one fails.

    Its pause lets the others enqueue all of the next step first, which is the harder case.
    """
    if job.device.type == "cuda":
        torch.cuda.synchronize()
    job.store.set(f"ready/{job.rank}", "")
    if job.rank == job.size - 1:
        job.store.wait([f"ready/{rank}" for rank in range(job.size)])
        time.sleep(0.5 if job.device.type == "cuda" else 0.1)
        fail()


def expect_blame(job: Job, optimizer: torch.optim.SGD, step: Callable[[], object]) -> None:
    parameters = optimizer.param_groups[0]["params"]
    before = weights_of(parameters)
    with job.assertRaisesRegex(RuntimeError, rf"rank {job.size - 1}\b"):
        step()
    job.assert_same(weights_of(parameters), before)


def fail_in_backward(job: Job, model: nn.Module, fail: Callable[[], object]) -> None:
    def step() -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    train(model, job.rank, 3)
    optimizer, loss = new_optimizer(model), loss_of(model, 3, job.rank)
    fail_late(job, fail)
    if job.rank != job.size - 1:
        expect_blame(job, optimizer, step)


@in_group
def ddp_raises_when_a_rank_dies(job: Job, _: ProcessGroup) -> None:
    model = DistributedDataParallel(new_model(job.device), bucket_cap_mb=0.1)
    fail_in_backward(job, model, lambda: signal.raise_signal(signal.SIGKILL))


@in_group
def fsdp2_raises_when_a_rank_aborts(job: Job, _: ProcessGroup) -> None:
    model = sharded(job, init_device_mesh(job.device.type, (job.size,)))
    assert dist.group.WORLD is not None
    fail_in_backward(job, model, dist.group.WORLD.abort)


@in_group
def own_allreduce_raises_with_the_global_rank(job: Job, _: ProcessGroup) -> None:
    def step() -> None:
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad, group=group)
        optimizer.step()

    model = new_model(job.device)
    optimizer, group = new_optimizer(model), dist.new_group([0, job.size - 1])
    loss_of(model, 0, job.rank).backward()
    if job.rank in (0, job.size - 1):
        step()
    fail_late(job, lambda: group.abort())  # noqa: PLW0108, outsiders have no group
    if job.rank == 0:
        expect_blame(job, optimizer, step)
        with job.assertRaises(dist.DistBackendError) as raised:
            step()
        job.assertEqual(vars(raised.exception)["rank"], job.size - 1)

    # The failure ends with its group.
    dist.destroy_process_group(group)
    group = None
    step()


@in_group
def wrong_output_reaches_no_other_group(job: Job, _: ProcessGroup) -> None:
    """As with sharded replicas. Rank 0 shares no group with the culprit, but sums with rank 1."""

    def step() -> None:
        gradient = model[0].weight.grad
        for group in (shards, replicas) if job.rank == 1 else (replicas,):
            dist.all_reduce(gradient, group=group)
        optimizer.step()

    model = new_model(job.device)
    optimizer, shards, replicas = new_optimizer(model), *map(dist.new_group, ([1, 2], [0, 1]))
    loss_of(model, 0, job.rank).backward()
    if job.rank == 2:
        dist.all_reduce(model[0].weight.grad, group=shards)
    else:
        step()
    fail_late(job, lambda: signal.raise_signal(signal.SIGKILL))
    expect_blame(job, optimizer, step)

    for group in (shards, replicas):
        dist.destroy_process_group(group)
    optimizer.step()  # one error has stood for both groups
