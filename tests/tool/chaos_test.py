"""belay chaos: real faults on real programs, its report, and what it leaves behind."""

import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from support import BELAY, BUILD, PATIENCE, QUICK_PERF, Process, ToolTest, Word, main

STEADY = BUILD / "bin" / "tool_steady"
TRAIN = BUILD / "bin" / "example_train"
ROW = r"^ +[\d.]+s  {} +(\+\d+ ms|no|-) +(\+\d+ ms|never|-) +(\d+ ms|-)\n(?: {{11}}(.*)\n)?"


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def milliseconds(cell: str) -> int:
    return int(cell.split()[0])


class Flags(ToolTest):
    def plan(self, *flags: Word) -> list[str]:
        return self.call(BELAY, "chaos", "--dry-run", *flags).stdout.split()[1::2]

    def test_help_has_an_example_that_is_accepted(self) -> None:
        example = self.call(BELAY, "chaos", "--help").stdout.split("Example:")[1].split()
        self.assertEqual(self.plan(*example[2:]), ["5.000s:pull:host1/rail0", "9.000s:kill:rank2"])

    def test_faults_are_put_in_order_however_they_are_spelt(self) -> None:
        written = ["1m:KILL:Rank 2", " 1.5 S : Black-Hole : HOST1 / rail1 : 250ms\r\n"]
        written += ["2s:partition:host0+host2", "2s:restore:all", "0s:flap:rail1", "3s:stop:host1"]
        self.assertEqual(
            self.plan("--hosts", 3, *(f"--at={each}" for each in written)),
            [
                "0.000s:flap:rail1",
                "1.500s:blackhole:host1/rail1",
                "1.750s:restore:host1/rail1",
                "2.000s:partition:host0,host2",
                "2.000s:restore:all",
                "3.000s:stop:host1",
                "60.000s:kill:rank2",
            ],
        )

    def test_a_seed_repeats_random_faults_and_their_list_is_accepted(self) -> None:
        kinds = "pull,blackhole,flap,partition,kill,stop"
        flags: list[Word] = ["-n", 4, "--random", 60, "--kinds", kinds]
        first = self.call(BELAY, "chaos", "--dry-run", *flags)
        drawn = first.stdout.split()[1::2]
        seed = int(first.stderr.split("--seed")[1])
        self.assertEqual(self.plan(*flags, "--seed", seed), drawn)
        self.assertNotEqual(self.plan(*flags, "--seed", seed + 1), drawn)
        self.assertEqual(self.plan("-n", 4, *first.stdout.split()), drawn)
        used = {fault.split(":")[1] for fault in self.plan(*flags, "--seed", 1)}
        self.assertEqual(used, {*kinds.split(","), "restore"})

    def test_a_mistake_is_named_and_starts_nothing(self) -> None:
        for words, *flags in [
            ("TIME:FAULT:TARGET", "--at=5s:pull"),
            ("with its unit", "--at=5:pull:host1"),
            ("with its unit", "--at=-1s:pull:host1"),
            ("with its unit", "--at=1s:pull:host1:1s:1s"),
            ('no fault "cut"', "--at=5s:cut:host1"),
            ("host0 to host1", "--at=5s:pull:host2/rail0"),
            ("rail0 to rail1", "--at=5s:pull:host1/rail2"),
            ("rank0 to rank1", "--at=5s:kill:2"),
            ("takes cables", "--at=5s:pull:1"),
            ("takes a rank", "--at=5s:kill:rail0"),
            ("one side", "--at=5s:partition:host0,host1"),
            ("takes no duration", "--at=5s:kill:1:1s"),
            ("longer than", "--at=5s:kill:" + "0" * 200),
            ("needs --random", "--seed=1"),
            ("restored anyway", "--random=1", "--kinds=restore"),
            ("two hosts", "--random=1", "--kinds=partition", "--hosts=1"),
            ("cannot fill", "-n2", "--hosts=3"),
            ("mpirun's", "--mpirun", "--at=1s:kill:1"),
        ]:
            self.expect_refusal(words, "chaos", *flags, "--", "echo", "started")
        self.expect_refusal("no program", "chaos")


class Rehearsals(ToolTest):
    def setUp(self) -> None:
        super().setUp()
        probe = self.start(BELAY, "chaos", "-n", 1, "true").finish()
        self.require("user namespaces" not in probe.stderr, "the right to make namespaces")

    def chaos(self, flags: str, *program: Word, **variables: Word) -> Process:
        return self.start(BELAY, "chaos", *flags.split(), "--", *program, **variables)

    def wait_for_fault(self, job: Process, kind: str) -> None:
        self.wait_until(lambda: f"s: {kind} " in job.stderr)

    def row(self, report: str, fault: str) -> tuple[str, ...]:
        """Detected, resumed, longest stall, and the line below."""
        found = re.search(ROW.format(fault), report, re.MULTILINE)
        assert found, report
        return found.groups()

    def test_each_fault_of_a_cable_is_detected_and_survived(self) -> None:
        flags = "--rails 4 --from-first-op --at .3s:pull:host1/rail0:.1s"
        flags += " --at .5s:blackhole:host0/rail1 --at 1.5s:flap:rail2"
        job = self.chaos(flags, STEADY, "2.2", BELAY_RAIL_TIMEOUT="300ms")
        report = self.expect(0, job).stdout
        self.assertIn("n1r0 went down", self.row(report, "pull host1/rail0")[3])
        self.assertIn("r0 to rank", self.row(report, "restore host1/rail0")[3])
        self.assertIn("r2 went down", self.row(report, "flap rail2")[3])
        detected, resumed, stall, word = self.row(report, "blackhole host0/rail1")
        self.assertIn("r1 to rank", word)
        self.assertGreaterEqual(milliseconds(resumed), milliseconds(detected))
        self.assertGreaterEqual(milliseconds(stall), 290)
        self.assertIn("Verdict: survived: 2 of 2 ranks exited with status 0", report)

    def test_a_program_that_ends_on_a_kill_has_failed(self) -> None:
        job = self.chaos("-n 4 --from-first-op --at 50ms:kill:2 --at 1h:kill:1", STEADY, PATIENCE)
        report = self.expect(1, job).stdout
        _, resumed, _, word = self.row(report, "kill rank2")
        self.assertEqual(resumed, "never")
        self.assertRegex(word, r"rank 2 \(host1, pid \d+\) died")
        self.assertIn("Verdict: failed: rank 0 exited with status 1, and 2 more failed", report)
        self.assertIn("it ended before the last 1 of the faults", report)

    def test_a_short_stop_and_a_short_partition_are_stalls(self) -> None:
        flags = "--from-first-op --at 50ms:stop:1:200ms --at 400ms:partition:host1:200ms"
        report = self.expect(0, self.chaos(flags, STEADY, 1)).stdout
        self.assertGreaterEqual(milliseconds(self.row(report, "stop rank1")[2]), 100)
        self.assertGreaterEqual(milliseconds(self.row(report, "partition host1")[2]), 100)

    def test_a_rank_that_stays_stopped_is_ended_with_the_rest(self) -> None:
        job = self.chaos("--from-first-op --at 0s:stop:1", STEADY, 60, BELAY_PEER_TIMEOUT="1s")
        self.assertIn("silent", self.row(self.expect(1, job).stdout, "stop rank1")[3])

    def test_a_program_that_shrinks_survives_a_kill_a_stop_and_a_partition(self) -> None:
        flags = "-n 5 --hosts 5 --rails 1 --from-first-op --at .1s:kill:0 --at .5s:stop:1"
        flags += " --at 2.5s:partition:host4"
        job = self.chaos(flags, STEADY, 4, "shrink", BELAY_PEER_TIMEOUT="1s")
        report = self.expect(0, job).stdout
        for fault, least in ("kill rank0", 0), ("stop rank1", 800), ("partition host4", 800):
            detected, resumed, stall, _ = self.row(report, fault)
            self.assertGreaterEqual(milliseconds(resumed), least)
            self.assertGreaterEqual(milliseconds(resumed), milliseconds(detected))
            self.assertGreaterEqual(milliseconds(stall), least)
        self.assertIn("Verdict: survived: 2 of 5 ranks", report)

    def test_a_host_that_is_cut_off_costs_the_side_without_a_quorum(self) -> None:
        for faults in (
            "--at .1s:pull:host1/rail0 --at .1s:blackhole:host1/rail1",
            "--at .1s:pull:host0",
        ):
            with self.subTest(faults):
                flags = f"--from-first-op {faults}"
                job = self.chaos(flags, STEADY, 1, "shrink", BELAY_PEER_TIMEOUT="1s")
                self.assertIn("survived: 1 of 2 ranks", self.expect(0, job).stdout)

    def test_faults_that_share_a_failure_all_put_their_ranks_out(self) -> None:
        for faults in (
            "--at .1s:stop:3:4s --at .1s:stop:4:4s",
            "--at .1s:stop:4:4s --at .1s:kill:3",
            "--at .1s:kill:3 --at .1s:stop:4:4s",
            "--at .1s:kill:3 --at .3s:stop:4:4s --at .1s:stop:2:.4s",
        ):
            with self.subTest(faults):
                flags = f"-n 5 --from-first-op {faults}"
                job = self.chaos(flags, STEADY, 5, "shrink", BELAY_PEER_TIMEOUT="1s")
                report = self.expect(0, job).stdout
                self.assertIn("survived: 3 of 5 ranks", report)
                if "kill" in faults:
                    detected, resumed, _, word = self.row(report, "kill rank3")
                    self.assertIn("died", word)
                    self.assertLess(milliseconds(detected), 3000)
                    self.assertNotEqual(resumed, "never")

    def test_a_crash_is_not_excused_by_a_fault_that_put_nobody_out(self) -> None:
        crash = self.folder / "crash"
        script = f"""test $BELAY_RANK = 1 || exec '{STEADY}' 1 shrink
            '{STEADY}' 1 shrink &
            until test -e '{crash}'; do sleep .01; done; kill $!; wait; exit 1"""
        for fault, last in (
            ("stop:1:20ms", "restore"),
            ("partition:host1:20ms", "restore"),
            ("pull:host0:20ms", "restore"),
            ("partition:host1", "partition"),
        ):
            with self.subTest(fault):
                crash.unlink(missing_ok=True)
                flags = f"-n 4 --from-first-op --at 50ms:{fault}"
                job = self.chaos(flags, "sh", "-c", script, BELAY_PEER_TIMEOUT="3s")
                self.wait_for_fault(job, last)
                crash.touch()
                self.assertIn("Verdict: failed: rank", self.expect(1, job).stdout)

    def test_losers_that_exit_with_0_do_not_excuse_the_winners(self) -> None:
        script = f"'{STEADY}' 1 shrink; test $BELAY_RANK = 1"
        for side in ("host0", "host1"):
            with self.subTest(side):
                flags = f"--from-first-op --at .1s:partition:{side}"
                job = self.chaos(flags, "sh", "-c", script, BELAY_PEER_TIMEOUT="1s")
                self.assertIn("failed: rank 0 exited with status 1", self.expect(1, job).stdout)

    def test_a_fault_excuses_only_the_processes_that_it_reached(self) -> None:
        # The replacement exits with 7, and then lets the others go.
        marker = self.folder / "replaced"
        script = f"""if [ "$BELAY_JOIN" ]; then touch '{marker}'; exit 7; fi
            if [ $BELAY_RANK = 2 ]; then '{STEADY}' 2 shrink; until [ -e "$GO" ]; do sleep .05; done
                exit 1
            fi
            '{STEADY}' 2 shrink && until [ -e '{marker}' ]; do sleep .05; done; sleep .5"""
        for index, (fault, last, verdict) in enumerate(
            [
                ("stop:2:2s", "restore", "failed: rank 2 exited with status 7"),
                ("partition:host1:2s", "restore", "failed: rank 2 exited with status 7"),
                ("partition:host1", "partition", "survived"),
            ]
        ):
            with self.subTest(fault):
                marker.unlink(missing_ok=True)
                go = self.folder / f"go{index}"
                flags = f"-n 3 --max-respawns 1 --from-first-op --at .1s:{fault}"
                job = self.chaos(flags, "sh", "-c", script, BELAY_PEER_TIMEOUT="1s", GO=go)
                self.wait_for_fault(job, last)
                go.touch()
                self.assertIn(f"Verdict: {verdict}", job.finish().stdout)

    def test_a_killed_rank_is_replaced_on_its_host(self) -> None:
        flags = "-n 3 --respawn --from-first-op --at 50ms:kill:0"
        report = self.expect(0, self.chaos(flags, TRAIN, 250, 5)).stdout
        self.assertIn("joins in slot 0", report)
        self.assertIn("Verdict: survived: 3 of 3 ranks", report)

    def test_it_says_that_a_pulled_rail_carried_no_traffic(self) -> None:
        flags = "--from-first-op --at 50ms:pull:host1/rail0 --at 50ms:pull:host1/rail1:10ms"
        job = self.chaos(flags, "sh", "-c", f"BELAY_RAILS=n${{BELAY_RANK}}r1 exec '{STEADY}' 0.5")
        report = self.expect(0, job).stdout
        self.assertIn("host1/rail0 carried no traffic", report)
        self.assertNotIn("host1/rail1 carried no traffic", report)
        self.assertIn("1 of the faults hit nothing that was in use", report)

    def test_it_says_that_a_black_hole_met_no_traffic(self) -> None:
        # One operation over the network, and then many within the host.
        script = f"'{STEADY}' 0 && BELAY_RANK=0 BELAY_SIZE=1 '{STEADY}' 1.2"
        job = self.chaos("--rails 1 --from-first-op --at .4s:blackhole:host1", "sh", "-c", script)
        self.assertIn("host1 carried no traffic", self.expect(0, job).stdout)

    def test_random_faults_are_survived(self) -> None:
        job = self.chaos("--from-first-op --random 5 --every 100ms --seed 3", STEADY, 1)
        self.assertEqual(self.expect(0, job).stdout.count("s  restore host"), 5)

    def test_a_hang_is_ended_and_reported(self) -> None:
        job = self.chaos("--timeout 200ms", "sh", "-c", "trap '' TERM; sleep 1000")
        self.assertIn("failed: the program was still running", self.expect(1, job).stdout)

    def test_a_timeout_tells_a_stuck_program_from_a_slow_one(self) -> None:
        def idle_and_stall(job: Process) -> list[int]:
            report = self.expect(1, job).stdout
            found = re.search(r"none yet +(\d+) ms.*had ended (\d+) ms before", report, re.DOTALL)
            assert found, report
            return [int(found[2]), int(found[1])]

        stuck = self.chaos("--timeout 6s", "sh", "-c", '"$0" 0; sleep 1000', STEADY)
        slow = self.chaos("--timeout 6s", STEADY, 1000)
        idle, stall = idle_and_stall(stuck)
        self.assertGreaterEqual(stall, idle)
        self.assertLess(idle_and_stall(slow)[0], idle)

    def test_a_missing_program_gives_no_verdict(self) -> None:
        self.assertEqual(self.expect(127, self.chaos("", "no-such-program")).stdout, "")

    def test_ranks_see_only_their_host_and_nothing_outlives_a_kill(self) -> None:
        before = socket.if_nameindex()
        script = (
            "sleep 1000 & echo $BELAY_HOST $$ $! $(tail -n+3 /proc/net/dev | cut -d: -f1); wait"
        )
        job = self.chaos("-n 3 --rails 1 --no-prefix --at 0s:stop:2:1h", "sh", "-c", script)
        self.wait_until(lambda: job.stdout.count("host0") == 2 and "stop" in job.stderr)
        lines = [line.split() for line in job.stdout.splitlines()]
        for host, _, _, *nics in lines:
            self.assertEqual(sorted(nics), ["lo", "mgmt", f"n{host[-1]}r0"])
        self.assertEqual(socket.if_nameindex(), before)

        pids = [int(pid) for line in lines for pid in line[1:3]]
        family = [job.child.pid]
        for pid in family:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                family += map(int, children.read_text().split())
        job.child.kill()
        self.wait_until(lambda: not any(map(is_alive, pids + family)))

    def test_an_interrupt_still_gives_the_report(self) -> None:
        job = self.chaos("--at 0s:pull:host0", "sleep", 1000)
        self.wait_until(lambda: "pull" in job.stderr)
        os.killpg(job.child.pid, signal.SIGINT)
        self.assertIn("killed by signal 2", self.expect(1, job).stdout)

    def test_it_needs_no_root(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("every other case has run without root")
        self.folder.chmod(0o755)
        for name in ("bin", "lib"):
            (self.folder / name).mkdir()
        shutil.copy(BUILD / "lib" / "libbelay.so.0", self.folder / "lib")
        tool, steady = (shutil.copy(each, self.folder / "bin") for each in (BELAY, STEADY))
        result = subprocess.run(
            [tool, "chaos", "--from-first-op", "--at=.1s:pull:host1/rail0", "--", steady, "0.5"],
            env=self.environment,
            user=65534,
            group=65534,
            extra_groups=[],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        if "cannot make a user namespace" in result.stderr:
            self.skipTest("user namespaces are not allowed")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("went down", self.row(result.stdout, "pull host1/rail0")[3])

    def test_mpirun_starts_the_ranks_on_their_hosts(self) -> None:
        self.require(shutil.which("mpirun"), "mpirun")
        script = 'echo $OMPI_COMM_WORLD_RANK $(uname -n) $BELAY_RAILS >&2; exec "$@"'
        job = self.chaos("-n 3 --rails 1 --mpirun", "sh", "-c", script, "-", BELAY, *QUICK_PERF)
        result = self.expect(0, job)
        self.expect_checked_job(3, result.stdout.splitlines()[0])
        for line in ("0 host0 n0r0", "1 host0 n0r0", "2 host1 n1r0"):
            self.assertIn(line, result.stderr.splitlines())


main()
