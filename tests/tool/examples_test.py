"""The examples do what their first lines say."""

import os
import re
import signal

from support import BELAY, BUILD, Process, ToolTest, has_gpu, main


class Examples(ToolTest):
    def expect_survivors_to_name_the_last_rank(self, example: str) -> None:
        result = self.start(BELAY, "run", "-n", 3, BUILD / "bin" / example).finish()
        self.assertEqual(result.returncode, 128 + signal.SIGKILL, result.stderr)
        for rank in (0, 1):
            self.assertIn(f"[{rank}] BELAY_ERR_PEER_DEAD, blaming rank 2: ", result.stdout)
            self.assertIn(f"[{rank}] abort ended with BELAY_OK", result.stdout)
            self.assertRegex(result.stderr, f"rank {rank} .* exited with status 0")

    def kill_on_sight(self, job: Process, pid_pattern: str) -> None:
        self.wait_until(lambda: re.search(pid_pattern, job.stdout))
        os.kill(int(re.findall(pid_pattern, job.stdout)[0]), signal.SIGKILL)

    def test_overlap(self) -> None:
        result = self.call(BELAY, "run", "-n", 4, BUILD / "bin" / "example_overlap")
        self.assertEqual(result.stdout.count("the sum is 10;"), 4)

    def test_ring(self) -> None:
        result = self.call(BELAY, "run", "-n", 3, BUILD / "bin" / "example_ring")
        self.assertEqual(
            sorted(result.stdout.splitlines()),
            [f"[{rank}] sent {100 + rank}, received {100 + (rank + 2) % 3}" for rank in range(3)],
        )

    def test_put_alltoall(self) -> None:
        result = self.call(BELAY, "run", "-n", 3, BUILD / "bin" / "example_put_alltoall")
        self.assertEqual(
            sorted(result.stdout.splitlines()),
            [
                f"[{rank}] round {turn}: {turn}0{rank} {turn}1{rank} {turn}2{rank}"
                for rank in range(3)
                for turn in (1, 2, 3)
            ],
        )

    def test_tiles(self) -> None:
        if not has_gpu():
            self.skipTest("there is no GPU")
        for p2p in ("on", "off"):
            program = BUILD / "bin" / "example_tiles"
            result = self.call(BELAY, "run", "-n", 3, program, BELAY_GPU_P2P=p2p)
            self.assertEqual(result.stdout, "[2] BELAY_OK: 1048576 of 1048576 sums are right\n")

    def test_failure(self) -> None:
        self.expect_survivors_to_name_the_last_rank("example_failure")

    def test_train_learns_through_the_death_of_rank_0_and_of_its_replacement(self) -> None:
        train = (BUILD / "bin" / "example_train", 400, 10)
        job = self.start(BELAY, "run", "-n", 3, "--respawn", *train)
        self.kill_on_sight(job, r"(?s)pid (\d+) starts in slot 0\n.*step   50")
        self.kill_on_sight(job, r"pid (\d+) joins in slot 0")

        output = self.expect(0, job).stdout
        self.assertRegex(output, r"rank 0 .* died.*; 2 ranks go on")
        reports = re.findall(r"step +(\d+) +(\d) ranks +loss (\S+)", output)
        self.assertEqual(len({step for step, _, _ in reports}), len(reports))
        self.assertEqual(reports[-1][:2], ("400", "3"))
        self.assertLess(float(reports[-1][2]), float(reports[0][2]) / 10)
        checksums = re.findall(r"done after 400 steps: .* (\w+)", output)
        self.assertEqual(checksums, checksums[:1] * 3)

    def test_train_takes_in_a_machine_and_outlives_the_first(self) -> None:
        run = (BELAY, "run", "--respawn", f"--root=127.0.0.1:{self.reserve_port()}")
        train = (BUILD / "bin" / "example_train", 100000, 2)
        first, second = (
            self.start(*run, "--nodes=2", f"--node-rank={i}", *train, BELAY_HOST=f"node{i}")
            for i in range(2)
        )
        third = self.start(*run, "--join", *train, BELAY_HOST="node2")
        self.wait_until(lambda: "3 ranks" in first.stdout)
        self.kill_on_sight(first, r"pid (\d+) starts")
        self.wait_until(lambda: "joins in slot 0" in first.stdout)
        self.wait_until(lambda: re.search(r"(?s)2 ranks go on.* 3 ranks +loss", second.stdout))
        self.assertIn("joins in slot 2", third.stdout)

    def test_train_alone(self) -> None:
        self.assertIn("done after 3 steps", self.call(BUILD / "bin" / "example_train", 3).stdout)

    def test_stream(self) -> None:
        if not has_gpu():
            self.skipTest("there is no GPU")
        self.expect_survivors_to_name_the_last_rank("example_stream")


main()
