"""belay trace, on live jobs, on the dumps of real failures, and on stored dumps."""

import hashlib
import itertools
import json
import os
import shutil
import signal
import stat
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any

from puppets import Puppet, PuppetTest
from support import BELAY, SOURCE, Word, main

# Never replace them: users have such files, and later releases must read them.
STORED = SOURCE / "tests" / "tool" / "dumps-v1"


class Timeline:
    """The events of a trace, by rank."""

    def __init__(self, text: str) -> None:
        document = json.loads(text)
        self.gaps = document["otherData"]["gaps"]
        events = document["traceEvents"]
        names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
        self.of: dict[int, list[Any]] = defaultdict(list)
        for event in events:
            self.of[int(names[event["pid"]].split()[1])].append(event)

    def names(self, rank: int, phase: str) -> list[str]:
        return [event["name"] for event in self.of[rank] if event["ph"] == phase]

    def slice(self, rank: int, name: str) -> Any:
        (found,) = (event for event in self.of[rank] if event["name"] == name)
        return found


class TraceTest(PuppetTest):
    def trace(self, *words: Word) -> Timeline:
        result = self.call(BELAY, "trace", *words)
        timeline = Timeline(result.stdout)
        self.assertEqual(result.stderr, "".join(f"belay trace: {g}\n" for g in timeline.gaps))
        for events in timeline.of.values():
            tracks = {event["tid"] for event in events if event["name"] == "thread_name"}
            slices = sorted((e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
            self.assertTrue(all(t in tracks and ts >= 0 and dur >= 0 for t, ts, dur in slices))
            for (track, start, length), (next_track, next_start, _) in itertools.pairwise(slices):
                self.assertTrue(track != next_track or start + length <= next_start + 1e-3)
        return timeline


class Live(TraceTest):
    def test_finished_and_pending_operations_and_a_missing_rank(self) -> None:
        ranks = self.job(3)
        self.do(ranks, "allreduce 0", "allreduce 0", "wait")
        self.do(ranks[:1], "allreduce 0", "recv 0 1")
        ranks[2].stop()
        timeline = self.trace()
        self.assertEqual(sorted(timeline.of), [0, 1])
        self.assertRegex(" ".join(timeline.gaps), rf"\Arank 2 \(.*{ranks[2].pid}\) is missing")
        self.assertEqual(timeline.names(1, "X"), ["allreduce #0", "allreduce #1"])
        self.assertEqual(timeline.slice(0, "allreduce #1")["args"]["status"], "BELAY_OK")
        for name in ("allreduce #2", "receive #0 from rank 1"):
            self.assertEqual(timeline.slice(0, name)["args"]["status"], "BELAY_IN_PROGRESS")

    def test_the_last_operations_are_kept(self) -> None:
        self.do(self.job(1), "loop 0 1500 0")
        expected = [f"allreduce #{number}" for number in range(1500 - 1024, 1500)]
        self.assertEqual(self.trace().names(0, "X"), expected)

    def test_ranks_whose_clocks_differ_by_a_day_line_up(self) -> None:
        shifted = ["unshare", "--time", "--fork", "--monotonic"]
        works = shutil.which("unshare") and not self.start(*shifted, 1, "true").finish().returncode
        if not works:
            self.skipTest("there are no time namespaces")
        script = f'exec {" ".join(shifted)} $((BELAY_RANK * 86400)) "$@"'
        ranks = self.job(2, BELAY, "run", "-n", 2, "sh", "-c", script, "sh")
        self.do(ranks, "loop 0 9 0")
        timeline = self.trace()
        for number in range(9):
            both = [timeline.slice(rank, f"allreduce #{number}") for rank in range(2)]
            first, second = (each["ts"] + each["dur"] for each in both)
            self.assertLess(abs(first - second), 10e6)


class Dumps(TraceTest):
    def setUp(self) -> None:
        super().setUp()
        self.dumps = self.folder / "new folder" / "dumps"
        self.environment["BELAY_DUMP_DIR"] = str(self.dumps)

    def end(self, ranks: list[Puppet]) -> None:
        for rank in ranks:
            rank.order("exit")
        self.launcher.finish()

    def test_survivors_that_exit_at_once_leave_dumps_and_the_dead_is_reported(self) -> None:
        ranks = self.job(3, BELAY_SECRET="not for a dump")
        self.do(ranks, "loop 0 2 0")
        self.do(ranks[:2], "allreduce 0")
        for rank in ranks[:2]:
            rank.order("wait\nexit")
        os.kill(ranks[2].pid, signal.SIGKILL)
        self.launcher.finish()

        files = sorted(self.dumps.iterdir())
        self.assertEqual([file.name[:5] for file in files], ["rank0", "rank1"])
        for file in files:
            self.assertEqual(stat.S_IMODE(file.stat().st_mode), 0o600)
            self.assertNotIn(hashlib.sha256(b"not for a dump").digest()[:16], file.read_bytes())
        timeline = self.trace(self.dumps)
        self.assertRegex(" ".join(timeline.gaps), r"\Arank 2 .* no dump")
        for number in range(2):
            self.assertEqual(timeline.names(number, "X"), [f"allreduce #{n}" for n in range(3)])
            self.assertRegex(timeline.names(number, "i")[-1], "failure: rank 2 .* died")

    def test_two_failures_of_one_process_show_everything_once(self) -> None:
        ranks = self.job(1)
        self.do(ranks, "create 1", "wait", "loop 1 2 0", "abort 0", "destroy 0", "wait")
        self.assertEqual(len(list(self.dumps.iterdir())), 1)
        self.do(ranks, "loop 1 1 0", "abort 1")
        self.end(ranks)
        timeline = self.trace(self.dumps)
        self.assertEqual(timeline.names(0, "X"), [f"allreduce #{n}" for n in range(3)])
        kinds = [name.split(":")[0] for name in timeline.names(0, "i")]
        self.assertEqual(kinds, ["created", "created", "failure", "destroyed", "failure"])

    def test_a_dump_that_is_cut_off_hides_nothing_of_an_earlier_one(self) -> None:
        ranks = self.job(1)
        self.do(ranks, "create 1", "wait", "loop 1 20 0", "abort 0", "destroy 0", "wait")
        (first,) = self.dumps.iterdir()
        self.do(ranks, "loop 1 20 0", "abort 1")
        self.end(ranks)
        (second,) = set(self.dumps.iterdir()) - {first}
        for size in range(second.stat().st_size, 0, -150):
            os.truncate(second, size)
            names = self.trace(self.dumps).names(0, "X")
            self.assertEqual(names, [f"allreduce #{n}" for n in range(max(len(names), 20))], size)

    def test_a_rank_that_is_killed_after_an_earlier_dump_is_still_missed(self) -> None:
        ranks = self.job(2)
        self.do(ranks, "set name first", "create 1", "wait", "abort 1", "destroy 1", "wait")
        self.do(ranks[:1], "allreduce 0")
        ranks[0].order("wait\nexit")
        os.kill(ranks[1].pid, signal.SIGKILL)
        self.launcher.finish()
        (gap,) = self.trace(self.dumps).gaps
        self.assertRegex(gap, r'\Arank 1 .* no dump of it from the failure of "world"')

    def test_communicators_that_fail_together_share_their_dumps(self) -> None:
        survivor, victim = ranks = self.job(2)
        self.do(ranks, *(f"create {slot}" for slot in range(1, 8)), "wait")
        os.kill(victim.pid, signal.SIGKILL)

        def failures() -> int:
            trace = self.start(BELAY, "trace", self.dumps).finish()
            return trace.stdout.count('"name":"failure: rank 1')

        self.wait_until(lambda: failures() == 8)
        self.end([survivor])
        self.assertLessEqual(len(list(self.dumps.iterdir())), 4)

    def test_an_exit_writes_a_dump_that_was_put_off(self) -> None:
        ranks = self.job(1)
        self.do(ranks, "create 1", "wait")
        ranks[0].order("abort 0\nabort 1")
        self.end(ranks)
        self.assertEqual(" ".join(self.trace(self.dumps).names(0, "i")).count("failure:"), 2)

    def test_a_failed_create_is_dumped(self) -> None:
        ranks = self.launch(2, BELAY_INIT_TIMEOUT="200ms")
        self.do(ranks[:1], "create 0")
        self.expect_failure(ranks[:1], "BELAY_ERR_TIMEOUT")
        self.end(ranks)
        timeline = self.trace(self.dumps)
        self.assertIn("create timed out", timeline.names(0, "i")[0])
        self.assertIn("rank 1", timeline.gaps[0])

    def test_a_job_that_ends_well_writes_nothing(self) -> None:
        ranks = self.job(2)
        self.do(ranks, "loop 0 1 0", "destroy 0", "wait")
        self.end(ranks)
        self.assertFalse(self.dumps.parent.exists())

    def test_a_folder_that_cannot_be_made_costs_only_a_warning(self) -> None:
        self.dumps.parent.write_text("in the way")
        ranks = self.job(1)
        self.do(ranks, "abort 0", "destroy 0", "wait")
        self.end(ranks)
        self.assertIn("dump_dir: cannot write", self.expect(0, self.launcher).stderr)


class Stored(TraceTest):
    def copy(self) -> list[Path]:
        return sorted(Path(shutil.copytree(STORED, self.folder / "dumps")).iterdir())

    def test_version_1_is_read(self) -> None:
        timeline = self.trace(STORED)
        self.assertEqual(sorted(timeline.of), [0, 1, 2])
        self.assertRegex(" ".join(timeline.gaps), r"\Arank 3 \(host1, pid \d+\) is missing[^(]*\Z")
        for rank, name, call in (
            (0, "allreduce #2", "(1 x f32, sum, on the host)"),
            (0, "send #0 to rank 2", "(1 x f32, on the host)"),
            (2, "receive #0 from rank 0", "(1 x f32, on the host)"),
            (2, "wait for signal 3 of rank 1 in window 0", "(until 1, on the host)"),
        ):
            arguments = timeline.slice(rank, name)["args"]
            self.assertEqual((arguments["call"], arguments["comm"]), (f"{name} {call}", "world"))
        kinds = {name.split(":")[0] for name in timeline.names(0, "i")}
        self.assertEqual(kinds, {"created", "rail down", "rail up", "failure"})

    def test_what_is_cut_off_or_foreign_is_reported_and_the_rest_shown(self) -> None:
        files = self.copy()
        whole = files[1].read_bytes()
        files[1].write_bytes(whole[: len(whole) * 2 // 3])
        files[2].write_bytes(whole[:8] + struct.pack("<I", 2) + whole[12:])
        folder = files[0].parent
        (folder / "empty.dump").touch()
        (folder / "text.dump").write_text("something else")
        os.mkfifo(folder / "pipe.dump")
        (folder / "notes.txt").write_text("not looked at")
        timeline = self.trace(folder, folder / "absent")
        self.assertEqual(sorted(timeline.of), [0, 1])
        self.assertIn("allreduce #0", timeline.names(1, "X"))
        expected = [
            "empty.dump is empty",
            "pipe.dump is not a file",
            f"{files[1].name} is cut off",
            f"{files[2].name} has format version 2",
            "text.dump is not a dump",
            "absent cannot be read",
            "rank 2 (host1",
            "rank 3 (host1",
        ]
        for words, gap in zip(expected, timeline.gaps, strict=True):
            self.assertIn(words, gap)

    def test_the_output_file_and_refusals(self) -> None:
        files = self.copy()
        output = self.folder / "trace.json"
        self.assertEqual(self.call(BELAY, "trace", *files, "-o", output).stdout, "")
        before = output.read_text()
        self.assertEqual(len(Timeline(before).of), 3)
        nothing = self.expect(1, self.start(BELAY, "trace", self.folder, "-o", output))
        self.assertIn("no dump", nothing.stderr)
        self.assertEqual(output.read_text(), before)
        unwritable = self.start(BELAY, "trace", STORED, "-o", self.folder / "no" / "such")
        self.assertIn("cannot write", self.expect(1, unwritable).stderr)
        self.expect_refusal("overwrite", "trace", "-o", *files)
        self.expect_refusal("not both", "trace", "--job", "world", STORED)
        self.expect(3, self.start(BELAY, "trace"))


main()
