"""The PyTorch backend and ElasticDataParallel, on CPU tensors.

Importing PyTorch takes seconds, so most cases fork their ranks from this process.
"""

import importlib
import multiprocessing
import os
import signal
import sys
from pathlib import Path

from ranks import BELAY, PATIENCE, SOURCE, PackageTest, main

KILLED = -signal.SIGKILL
JOBS = Path(__file__).with_name("torch_jobs.py")


class TorchTest(PackageTest):
    def setUp(self) -> None:
        super().setUp()
        self.require_module("torch")
        self.environment |= {"GLOO_SOCKET_IFNAME": "lo", "BELAY_OP_TIMEOUT": "60s"}

    def fork(self, scenario: str, *ends: int) -> None:
        """`ends` has the exit status of each rank."""

        def be_rank(rank: int) -> None:
            for descriptor in (1, 2):
                os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
            os.environ.clear()
            os.environ.update(self.environment | job, BELAY_RANK=str(rank))
            jobs.torch.set_num_threads(1)
            sys.exit(jobs.run_scenarios("cpu", "belay", [scenario]))

        log = self.folder / "output"
        jobs = importlib.import_module("torch_jobs")
        for slow_to_import in ("torch._dynamo", scenario.split(".")[0]):
            importlib.import_module(slow_to_import)
        job = {"BELAY_SIZE": str(len(ends)), "BELAY_ROOT": f"127.0.0.1:{self.reserve_port()}"}
        context = multiprocessing.get_context("fork")
        ranks = [context.Process(target=be_rank, args=[rank]) for rank in range(len(ends))]
        for process in ranks:
            process.start()
            self.addCleanup(process.kill)
        for process in ranks:
            process.join(PATIENCE)
        self.assertEqual(tuple(process.exitcode for process in ranks), ends, log.read_text())


class Backend(TorchTest):
    def test_reductions_equal_gloos(self) -> None:
        self.fork("torch_collectives.reductions", 0, 0, 0)

    def test_moves_equal_gloos(self) -> None:
        self.fork("torch_collectives.moves", 0, 0, 0)

    def test_lists_may_have_any_sizes(self) -> None:
        self.fork("torch_collectives.lists_of_any_sizes", 0, 0, 0)

    def test_premultiplied_sums(self) -> None:
        self.fork("torch_collectives.premultiplied_sums", 0, 0, 0)

    def test_bool_stays_0_or_1(self) -> None:
        self.fork("torch_collectives.bool_stays_0_or_1", 0, 0, 0)

    def test_sends_and_receives(self) -> None:
        self.fork("torch_collectives.sends_and_receives", 0, 0, 0)

    def test_many_receives_may_come_before_the_first_send(self) -> None:
        self.fork("torch_collectives.many_receives_before_the_first_send", 0, 0)

    def test_a_callback_may_wait_for_a_future(self) -> None:
        self.fork("torch_collectives.a_callback_may_wait_for_a_future", 0, 0)

    def test_tags_out_of_order_are_an_error(self) -> None:
        self.fork("torch_collectives.tags_out_of_order_are_an_error", 0, 0)

    def test_timeouts(self) -> None:
        self.fork("torch_collectives.timeouts", 0, 0)

    def test_new_groups(self) -> None:
        self.fork("torch_collectives.new_groups", 0, 0, 0)

    def test_objects_futures_coalescing_and_functional_collectives(self) -> None:
        self.fork("torch_collectives.other_forms", 0, 0, 0)

    def test_bad_calls_are_refused_and_harm_nothing(self) -> None:
        self.fork("torch_collectives.bad_calls_are_refused_and_harm_nothing", 0, 0)

    def test_ddp_has_gloos_losses(self) -> None:
        self.fork("torch_training.ddp", 0, 0, 0)

    def test_fsdp2_has_gloos_losses(self) -> None:
        self.fork("torch_training.fsdp2", 0, 0, 0)

    def test_ddp_names_a_dead_rank_before_the_optimizer(self) -> None:
        self.fork("torch_training.ddp_raises_when_a_rank_dies", 0, 0, KILLED)

    def test_fsdp2_names_a_rank_that_aborts_before_the_optimizer(self) -> None:
        self.fork("torch_training.fsdp2_raises_when_a_rank_aborts", 0, 0, 0)

    def test_a_subgroups_failure_names_the_global_rank(self) -> None:
        self.fork("torch_training.own_allreduce_raises_with_the_global_rank", 0, 0, 0)

    def test_the_fragments_of_the_manual(self) -> None:
        self.environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(self.reserve_port())}
        self.fork("torch_manual.fragments", 0, 0)

    def test_the_example_trains_under_torchrun(self) -> None:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={self.reserve_port()}"]
        output = self.call(*torchrun, SOURCE / "examples" / "pytorch_ddp.py").stdout
        losses = [float(line.split()[-1]) for line in output.splitlines()]
        self.assertLess(losses[-1], losses[0] / 10, output)


class Elastic(TorchTest):
    def test_a_job_loses_rank_0_and_gains_one(self) -> None:
        scenario = "torch_elastic.loses_rank_0_and_gains_one"
        launch = [str(BELAY), "run", "--respawn", "--max-respawns=1", "-n", "3", "--"]
        output = self.call(*launch, sys.executable, JOBS, "cpu", "belay", scenario).stdout
        self.assertEqual(output.count(f"passed {scenario}"), 3, output)

    def test_a_job_goes_on_down_to_one_rank(self) -> None:
        self.fork("torch_elastic.goes_on_down_to_one_rank", KILLED, KILLED, 0)

    def test_a_stopped_rank_joins_again(self) -> None:
        self.fork("torch_elastic.stopped_rank_joins_again", 0, 0, 0)

    def test_an_exception_at_one_rank_spares_the_others(self) -> None:
        self.fork("torch_elastic.exception_at_one_rank_spares_the_others", 0, 0, 0)

    def test_the_start_survives_the_death_of_the_sender(self) -> None:
        self.fork("torch_elastic.start_survives_the_death_of_the_sender", KILLED, 0, 0)

    def test_a_joiner_never_goes_on_without_the_state(self) -> None:
        self.fork("torch_elastic.joiner_never_goes_on_without_the_state", KILLED, 0)

    def test_a_late_rank_is_left_out_and_joins_again(self) -> None:
        self.fork("torch_elastic.late_rank_is_left_out", 0, 0, 0)

    def test_unused_parameters_and_misuse(self) -> None:
        self.fork("torch_elastic.unused_parameters_and_misuse", 0, 0)

    def test_the_example_trains(self) -> None:
        example = SOURCE / "examples" / "pytorch_elastic.py"
        output = self.call(BELAY, "run", "-n", "1", "--", sys.executable, example, "300").stdout
        losses = [float(line.split()[-1]) for line in output.splitlines() if "loss" in line]
        self.assertLess(losses[-1], losses[0] / 10, output)


if __name__ == "__main__":
    main()
