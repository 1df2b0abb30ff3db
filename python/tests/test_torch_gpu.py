"""PyTorch on CUDA tensors: the backend, ElasticDataParallel, and backend nccl on the drop-in.

All ranks share GPU 0, which NCCL itself refuses. Some cases kill a rank: never run this under MPS.
"""

import importlib.util
import signal
import subprocess
import sys
from pathlib import Path

from ranks import BELAY, PackageTest, has_gpu, main

JOBS = Path(__file__).with_name("torch_jobs.py")
CUDA_PART = "libtorch_cuda.so"


def collectives(*names: str) -> list[str]:
    return [f"torch_collectives.{name}" for name in names]


def training(*names: str) -> list[str]:
    return [f"torch_training.{name}" for name in names]


class GpuTest(PackageTest):
    def setUp(self) -> None:
        super().setUp()
        if not has_gpu():
            self.skipTest("there is no GPU")
        torch = importlib.util.find_spec("torch")
        if not torch or not Path(str(torch.origin)).with_name("lib").joinpath(CUDA_PART).exists():
            self.skipTest("PyTorch for CUDA is missing")
        self.environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        self.environment |= {"BELAY_OP_TIMEOUT": "30s", "PYTHONWARNINGS": "ignore"}

    def launch(
        self, ranks: int, backend: str, scenarios: list[str], *flags: str, killed: int = 0
    ) -> None:
        """`killed` ranks die in the last scenario."""
        flags += ("--nccl",) * (backend == "nccl")
        command = [sys.executable, str(JOBS), "cuda:0", backend, *scenarios]
        job = self.start(BELAY, "run", *flags, "-n", ranks, "--", *command)
        try:
            result = job.finish()
        except subprocess.TimeoutExpired:
            job.child.terminate()  # each rank says where it is
            result = job.finish()
        output = result.stdout + result.stderr
        passes = [output.count(f"passed {scenario} in ") for scenario in scenarios]
        self.assertEqual(passes, [ranks] * (len(scenarios) - 1) + [ranks - killed], output)
        self.assertEqual(result.returncode, 128 + signal.SIGKILL if killed else 0, output)


class Backend(GpuTest):
    def test_reductions_equal_gloos(self) -> None:
        names = ["reductions", "premultiplied_sums", "bool_stays_0_or_1"]
        self.launch(3, "belay", collectives(*names))

    def test_moves_equal_gloos(self) -> None:
        names = ["moves", "lists_of_any_sizes", "sends_and_receives", "new_groups", "other_forms"]
        self.launch(3, "belay", collectives(*names, "bad_calls_are_refused_and_harm_nothing"))

    def test_ddp_and_fsdp2_have_gloos_losses(self) -> None:
        self.launch(2, "belay", training("ddp", "fsdp2", "with_device_id"))

    def test_streams_order_memory_graphs_and_a_large_batch(self) -> None:
        names = ["streams_order_memory_and_graphs", "many_receives_before_the_first_send"]
        self.launch(2, "belay", collectives(*names))

    def test_resnet_has_the_same_losses_on_both_engines(self) -> None:
        self.require_module("torchvision")
        self.launch(2, "belay", training("resnet_on_both_engines"))

    def test_a_failure_names_the_rank_before_the_optimizer(self) -> None:
        names = ["own_allreduce_raises_with_the_global_rank", "fsdp2_raises_when_a_rank_aborts"]
        self.launch(3, "belay", training(*names, "ddp_raises_when_a_rank_dies"), killed=1)

    def test_a_wrong_output_reaches_no_other_group(self) -> None:
        self.launch(3, "belay", training("wrong_output_reaches_no_other_group"), killed=1)


class DropIn(GpuTest):
    def test_premultiplied_sums_bool_ddp_and_fsdp2(self) -> None:
        names = collectives("premultiplied_sums", "bool_stays_0_or_1", "sends_and_receives")
        # PyTorch 2.11 crashes by itself if it splits any default group but a process's first.
        self.launch(2, "nccl", training("with_device_id", "ddp", "fsdp2") + names)

    def test_resnet_has_the_same_losses_on_both_engines(self) -> None:
        self.require_module("torchvision")
        self.launch(2, "nccl", training("resnet_on_both_engines"))


class Elastic(GpuTest):
    def test_a_job_loses_rank_0_and_gains_one(self) -> None:
        scenario = "torch_elastic.loses_rank_0_and_gains_one"
        self.launch(3, "belay", [scenario], "--respawn", "--max-respawns=1")


if __name__ == "__main__":
    main()
