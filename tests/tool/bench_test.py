"""The host benchmarks run to their end and print their tables. Their figures are not judged."""

import shutil
import sys

from support import BUILD, SOURCE, ToolTest, Word, main

RUN: tuple[Word, ...] = (sys.executable, SOURCE / "bench" / "run", BUILD)
NUMBER = r" +\d+\.\d+"


class Bench(ToolTest):
    def test_beside_mpi(self) -> None:
        is_built = (BUILD / "bin" / "bench_beside_mpi").exists()
        self.require(is_built and shutil.which("mpirun"), "Open MPI")
        text = self.call(*RUN, "host", "host-tcp", "--ranks=2", "--sizes=16M", "--rounds=1").stdout
        for way, target in (("shared memory", 0.5), ("TCP, in place", 0.7)):
            self.assertRegex(
                text,
                f"{way}, 2 ranks.*\n.*\nallreduce +f32 +16 MiB({NUMBER})+ +{target}  (met|MISSED)",
            )

        text = self.call(*RUN, "host-ops", "--ranks=3", "--sizes=8,64K", "--rounds=1").stdout
        self.assertEqual(text.count(" f32 "), 8 * 2)

    def test_the_life_of_a_communicator(self) -> None:
        parts = ("kill", "abort", "create", "footprint")
        text = self.call(*RUN, *parts, "--ranks=3", "--rounds=1").stdout
        for figure in (
            "callback, ms",
            "waiting, ms",
            "flooded, ms",
            "allreduce, ms",
            "core",
            "MiB",
        ):
            self.assertRegex(text, f"{figure} +3 +1{NUMBER}")

    def test_the_recorder_and_status(self) -> None:
        text = self.call(*RUN, "recorder", "status", "--ranks=2", "--rounds=1").stdout
        self.assertRegex(text, r"host +2 .* 100  (met|MISSED)")
        self.assertRegex(text, "unresponsive +2 +1 of 1")

    def test_bad_arguments_are_named(self) -> None:
        self.assertIn('no part "warp"', self.expect(2, self.start(*RUN, "warp")).stderr)
        self.assertIn('"big"', self.expect(2, self.start(*RUN, "--sizes=8,big")).stderr)
        self.assertIn(".svg", self.expect(2, self.start(*RUN, "--plot=ratios.txt")).stderr)
        self.assertIn("--ranks", self.expect(2, self.start(*RUN, "--gpus=2", "--ranks=4")).stderr)


main()
