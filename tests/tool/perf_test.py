"""belay perf."""

import json
import os
import signal
from typing import Any

from support import BELAY, BUILD, QUICK_PERF, Process, ToolTest, Word, has_gpu, main

FEW = ("-n", "1", "-w", "0")


def rows_of(table: str) -> list[list[str]]:
    return [line.split() for line in table.splitlines() if not line.startswith("#")]


class Perf(ToolTest):
    def job(self, ranks: int, *command: Word, **variables: Word) -> Process:
        return self.start(BELAY, "run", "-n", ranks, "--no-prefix", *command, **variables)

    def sizes(self, *flags: Word) -> list[int]:
        return [int(row[0]) for row in rows_of(self.call(BELAY, "perf", *FEW, *flags).stdout)]

    def reports(self, ranks: int, *flags: Word) -> dict[str, Any]:
        """The rows of each operation, all of them right."""
        output = self.expect(0, self.job(ranks, BELAY, "perf", *FEW, "--json", *flags)).stdout
        reports = [self.expect_checked_job(ranks, line) for line in output.splitlines()]
        return {report["operation"]: report["results"] for report in reports}

    def check_every_type(self, *flags: Word) -> None:
        sizes = ("-b", 8, "-e", "80K", "-f", 10007)
        rows = self.reports(3, *sizes, "-d", "all", "-o", "all", *flags)["allreduce"]
        self.assertEqual(len({(row["type"], row["redop"]) for row in rows}), 12 * 6)

    def check_every_operation(self, *flags: Word) -> None:
        sizes = ("-b", 8, "-e", "200K", "-f", 150)
        reports = self.reports(3, "all", *sizes, "-r", "all", "-o", "mulsum", *flags)
        self.assertEqual(len(reports), 11)
        for name, rows in reports.items():
            rooted = name in ("reduce", "gather", "scatter", "broadcast")
            self.assertEqual({row["root"] for row in rows}, {0, 1, 2} if rooted else {-1})
            self.assertEqual(rows[0]["redop"], "mulsum" if "reduce" in name else "none")
            self.assertEqual(rows[0]["in_place"] is None, name in ("sendrecv", "barrier"))

    def test_the_table_has_the_columns_of_nccl_tests(self) -> None:
        job = self.job(4, BELAY, "perf", "-b", "1K", "-e", "1M", "-f", 32, "-n", 2, "-w", 1)
        table = self.expect(0, job).stdout
        self.assertRegex(table, r"size +count +type +redop +root( +time +algbw +busbw +#wrong){2}")
        self.assertIn("# Out of bounds values : 0 OK", table)
        self.assertEqual(
            [(*row[:5], row[8], row[12]) for row in rows_of(table)],
            [(f"{n}", f"{n // 4}", "float", "sum", "-1", "0", "0") for n in (1024, 32768, 1 << 20)],
        )

    def test_counts_and_bandwidths_follow_nccl_tests(self) -> None:
        expected = {"allreduce": (1024, 1.5)}
        expected |= dict.fromkeys(("reduce", "broadcast", "sendrecv"), (1024, 1))
        parted = ("reduce_scatter", "allgather", "gather", "scatter", "alltoall", "alltoallv")
        expected |= dict.fromkeys(parted, (256, 0.75))
        reports = self.reports(4, *expected, "-b", "4K", "-e", "4K")
        for name, (count, bus_factor) in expected.items():
            (row,) = reports[name]
            self.assertEqual((row["size"], row["count"]), (4096, count))
            timed = row["out_of_place"]
            self.assertAlmostEqual(timed["algbw"] * timed["time_us"] * 1000 / 4096, 1, delta=0.01)
            self.assertAlmostEqual(timed["busbw"] / timed["algbw"], bus_factor, delta=0.01)

    def test_every_type_and_operator_is_right(self) -> None:
        self.check_every_type()

    def test_every_operation_is_right(self) -> None:
        self.check_every_operation()

    def test_the_same_on_the_gpu_with_each_engine_and_in_graphs(self) -> None:
        if not has_gpu():
            self.skipTest("there is no GPU")
        for way in ("--engine=kernel", "--engine=copy", "--cudagraph=2"):
            self.check_every_type("--device", 0, way)
            self.check_every_operation("--device", 0, way)

    def test_it_runs_alone(self) -> None:
        self.expect_checked_job(1, self.call(BELAY, *QUICK_PERF).stdout)

    def test_sizes_step_as_asked(self) -> None:
        self.assertEqual(self.sizes("-e", 40), [8, 16, 32])
        self.assertEqual(self.sizes("-b", "1k", "-e", "3 KiB", "-i", "1KB"), [1024, 2048, 3072])
        self.assertEqual(self.sizes("-b", 0, "-e", 16, "-f", 4, "-d", "int8"), [0, 1, 4, 16])
        self.assertEqual(self.sizes("-b", "1M", "-e", "2M", "-f", 1), [1 << 20, 2 << 20])
        self.assertEqual(self.sizes("--minbytes=10", "--maxbytes=10"), [8])

    def test_names_may_be_spelled_either_way(self) -> None:
        spellings = {"F32": "float", "fLoat16": "half", " bf16 ": "bfloat16", "i32": "int32"}
        for typed, shown in spellings.items():
            result = self.call(BELAY, "perf", "all_reduce", "-e", 8, *FEW, "-d", typed, "-o", "MAX")
            self.assertEqual(rows_of(result.stdout)[0][2:4], [shown, "max"])

    def test_a_wrong_element_is_counted_and_fails_the_run(self) -> None:
        faulty = BUILD / "bin" / "tool_faulty_belay"
        result = self.expect(1, self.job(2, faulty, *QUICK_PERF, "-c", 3))
        report = json.loads(result.stdout)
        self.assertEqual((report["wrong"], report["ok"]), (2 * 3 * 2, False))
        self.assertEqual(report["results"][0]["in_place"]["wrong"], 2 * 3)
        self.assertIn("12 elements were wrong", result.stderr)
        self.assertIn("4 FAILED", self.expect(1, self.job(2, faulty, "perf", "-e", 8)).stdout)

    def test_what_is_not_checked_is_not_called_right(self) -> None:
        table = self.call(BELAY, "perf", "-e", 8, "-c", 0).stdout
        self.assertEqual(rows_of(table)[0][8], "N/A")
        self.assertNotIn("OK", table)
        self.assertIsNone(json.loads(self.call(BELAY, *QUICK_PERF, "-c", 0).stdout)["wrong"])

    def test_a_killed_rank_is_named_by_the_survivors(self) -> None:
        script = f'echo $$ >{self.folder}/$BELAY_RANK; exec "$0" perf -e 1M -i 1 -n 1'
        job = self.job(3, "sh", "-c", script, BELAY)
        self.wait_until(lambda: rows_of(job.stdout))
        os.kill(int((self.folder / "2").read_text()), signal.SIGKILL)
        errors = job.finish().stderr
        self.assertEqual(errors.count("belay perf: BELAY_ERR_PEER_DEAD: rank 2"), 2, errors)
        self.assertEqual(errors.count("exited with status 1"), 2, errors)

    def test_a_failure_still_gives_whole_json(self) -> None:
        job = self.start(
            BELAY,
            *QUICK_PERF,
            BELAY_RANK=0,
            BELAY_SIZE=2,
            BELAY_ROOT=f"127.0.0.1:{self.reserve_port()}",
            BELAY_INIT_TIMEOUT="200ms",
        )
        report = json.loads(self.expect(1, job).stdout)
        self.assertEqual((report["status"], report["ok"]), ("BELAY_ERR_TIMEOUT", False))

    def test_a_missing_gpu_or_a_bad_option_is_explained(self) -> None:
        cases: list[tuple[Process, str]] = [
            (self.start(BELAY, *QUICK_PERF, "--device", 63), "GPU|CUDA|device"),
            (self.start(BELAY, *QUICK_PERF, BELAY_DEVICE=63), "GPU|CUDA|device"),
            (self.start(BELAY, *QUICK_PERF, "--device", "first"), "device"),
            (self.start(BELAY, *QUICK_PERF, "--engine", "steam"), "gpu_engine"),
            (self.start(BELAY, *QUICK_PERF, "-G", 2), "-G needs a GPU"),
            (self.start(BELAY, *QUICK_PERF, "broadcast", "-r", 1), "root"),
            (self.start(BELAY, *QUICK_PERF, BELAY_OP_TIMEOUT="soon"), "BELAY_OP_TIMEOUT"),
        ]
        for job, cause in cases:
            self.assertRegex(self.expect(1, job).stderr, f"belay perf: .*({cause})")

    def test_a_bad_flag_is_named(self) -> None:
        self.expect_refusal('-b: "lots"', "perf", "-b", "lots")
        self.expect_refusal("limit", "perf", "-e", "9999999G")
        self.expect_refusal("more than -e", "perf", "-b", "2M", "-e", "1M")
        self.expect_refusal('-n: "0"', "perf", "-n", 0)
        self.expect_refusal("-i", "perf", "-i", 0)
        self.expect_refusal('-d: "complex"', "perf", "-d", "complex")
        self.expect_refusal('-o: "xor"', "perf", "-o", "xor")
        self.expect_refusal('-r: "-1"', "perf", "-r", -1)
        self.expect_refusal("start 8 ranks", "perf", "-g", 8)
        self.expect_refusal('no operation "juggle"', "perf", "juggle")


main()
