"""Scenarios: ElasticDataParallel through kills, stops and joins.

The oracle replays the job in one process, from a record of who took part in each step.
"""

import os
import signal
import time
from collections.abc import Callable
from typing import Any

import torch
from torch_jobs import Job
from torch_training import loss_of, new_model, new_optimizer, weights_of

import belay_ccl
from belay_ccl.torch import ElasticDataParallel

FOREVER = 1 << 60


class History(list[list[int]]):
    """The slots of each step. It reaches a joiner as any other state does."""

    def state_dict(self) -> list[list[int]]:
        return list(self)

    def load_state_dict(self, state: list[list[int]]) -> None:
        self[:] = state

    def sizes(self) -> list[int]:
        """Without repeats."""
        sizes = [len(slots) for slots in self]
        return [size for size, last in zip(sizes, [0, *sizes], strict=False) if size != last]


def new_scheduler(optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)


def replay(history: History, device: torch.device) -> list[torch.Tensor]:
    model = new_model(device)
    optimizer = new_optimizer(model)
    scheduler = new_scheduler(optimizer)
    for step, slots in enumerate(history):
        optimizer.zero_grad()
        for slot in slots:
            (loss_of(model, step, slot) / len(slots)).backward()
        optimizer.step()
        scheduler.step()
    return weights_of(model.parameters())


def train_through(
    job: Job, sizes: list[int], fault: Callable[[ElasticDataParallel], object], **options: Any
) -> ElasticDataParallel:
    """Trains until the job has had these sizes in turn, and a little longer."""
    model = new_model(job.device, seed=job.rank + 10 * belay_ccl.should_join())
    optimizer, history = new_optimizer(model), History()
    scheduler = new_scheduler(optimizer)
    with ElasticDataParallel(model, optimizer, scheduler, history, **options) as elastic:
        for step in elastic.steps(FOREVER):
            job.assertEqual(step, len(history))
            optimizer.zero_grad()
            loss_of(model, step, elastic.slot).backward()
            fault(elastic)
            if elastic.commit():
                optimizer.step()
                scheduler.step()
                history.append([elastic.comm.slot(rank) for rank in range(elastic.size)])
            if history.sizes() == sizes and history[-3:] == [history[-1]] * 3:
                break
            job.assertEqual(history.sizes(), sizes[: len(history.sizes())])
            if history.sizes() != sizes and step > 10:
                time.sleep(0.1)  # leaves the CPU to a process that is starting

        mine = torch.cat([each.flatten() for each in weights_of(model.parameters())]).cpu()
        everyone = mine.new_empty(elastic.size, len(mine))
        elastic.comm.allgather(mine, everyone).wait()
    job.assert_same(everyone, mine.expand_as(everyone))
    torch.testing.assert_close(
        weights_of(model.parameters()), replay(history, job.device), rtol=0, atol=1e-5
    )
    return elastic


def kill(slot: int, step: int) -> Callable[[ElasticDataParallel], None]:
    def fault(elastic: ElasticDataParallel) -> None:
        if (elastic.slot, elastic.step) == (slot, step) and not belay_ccl.should_join():
            signal.raise_signal(signal.SIGKILL)

    return fault


def loses_rank_0_and_gains_one(job: Job) -> None:
    """Under belay run --respawn."""
    elastic = train_through(job, [job.size, job.size - 1, job.size], kill(slot=0, step=4))
    if not belay_ccl.should_join():
        lost = [(loss.slot, loss.cause) for loss in elastic.losses]
        job.assertEqual(lost, [(0, belay_ccl.PeerDeadError)])


def goes_on_down_to_one_rank(job: Job) -> None:
    """Rank 1 dies after its allreduce, so that the others commit its gradients with theirs."""

    def fault(elastic: ElasticDataParallel) -> None:
        if (elastic.slot, elastic.step) == (1, 2):
            vars(elastic.comm)["agree"] = lambda _: signal.raise_signal(signal.SIGKILL)
        kill(slot=0, step=5)(elastic)

    train_through(job, [3, 2, 1], fault)


def stopped_rank_joins_again(job: Job) -> None:
    def fault(elastic: ElasticDataParallel) -> None:
        if (elastic.slot, elastic.step) == (1, 2):
            job.store.set("stopped", str(os.getpid()))
            signal.raise_signal(signal.SIGSTOP)
        if (elastic.slot, elastic.step) == (0, 5):
            os.kill(int(job.store.get("stopped")), signal.SIGCONT)

    train_through(job, [3, 2, 3], fault, peer_timeout="2s")


def exception_at_one_rank_spares_the_others(job: Job) -> None:
    def fault(elastic: ElasticDataParallel) -> None:
        if (elastic.slot, elastic.step) == (2, 2):
            raise LookupError

    if job.rank == 2:
        job.assertRaises(LookupError, train_through, job, [3, 2], fault)
    else:
        train_through(job, [3, 2], fault)


def start_survives_the_death_of_the_sender(job: Job) -> None:
    model = new_model(job.device, seed=job.rank)
    if job.rank == 0:
        vars(model)["state_dict"] = lambda: signal.raise_signal(signal.SIGKILL)
    with ElasticDataParallel(model) as elastic:
        job.assertEqual(elastic.size, 2)
        job.assert_same(
            weights_of(model.parameters()), weights_of(new_model(job.device, seed=1).parameters())
        )


def joiner_never_goes_on_without_the_state(job: Job) -> None:
    model = new_model(job.device)
    if job.rank == 1:
        job.store.wait(["started"])
        with job.assertRaisesRegex(belay_ccl.PeerDeadError, "all ranks that held the state"):
            ElasticDataParallel(model, join=True)
        return
    vars(model)["state_dict"] = lambda: signal.raise_signal(signal.SIGKILL)
    with ElasticDataParallel(model, size=1) as elastic:
        job.store.set("started", "")
        for _ in elastic.steps(FOREVER):
            elastic.commit()


def late_rank_is_left_out(job: Job) -> None:
    """It is alive, as when its data does not come, so it is found by the deadline alone."""

    def fault(elastic: ElasticDataParallel) -> None:
        if (elastic.slot, elastic.step) == (2, 2):
            job.store.wait(["gone on"])
        if (elastic.slot, elastic.step) == (0, 4):
            job.store.set("gone on", "")

    train_through(job, [3, 2, 3], fault, op_timeout="3s")


def unused_parameters_and_misuse(job: Job) -> None:
    dtypes = (torch.float32, torch.float32, torch.bfloat16, torch.float32)
    model = torch.nn.ParameterList(torch.ones(3, dtype=dtype) for dtype in dtypes).to(job.device)
    unused, at_one_rank, narrow, frozen = model
    frozen.requires_grad_(False)
    with ElasticDataParallel(model) as elastic:
        (narrow.sum() * job.rank + (at_one_rank.sum() if job.rank == 1 else 0)).backward()
        job.assertTrue(elastic.commit())
        job.assertEqual([unused.grad, frozen.grad], [None, None])
        job.assertEqual([at_one_rank.grad.tolist(), narrow.grad.tolist()], [[0.5] * 3] * 2)

        job.assertRaisesRegex(RuntimeError, "step 1 .* without a commit", list, elastic.steps(5))
        frozen.requires_grad_(job.rank == 1)
        job.assertRaises(belay_ccl.MismatchError, elastic.commit)
