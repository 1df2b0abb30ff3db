"""belay status, on real jobs that are stuck in known ways."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

from puppets import PUPPET, Puppet, PuppetTest, set_interface
from support import BELAY, BUILD, Word, main

NOBODY = 65534
# The promise is 2 s on a machine that lets the tool run; bench/run holds it to that.
GENEROUS_SECONDS = 10


class Verdicts(PuppetTest):
    def test_a_healthy_job_says_so_and_names_the_rank_that_comes_last(self) -> None:
        ranks = self.job(3)
        for _ in range(5):
            self.do(ranks[::2], "allreduce 0")
            self.do(ranks[1:2], "allreduce 0")
            self.do(ranks, "wait")
        text = self.status(0)
        self.assertTrue(text.startswith("healthy: 3 ranks"), text)
        self.assertRegex(text, rf"last to arrive: rank 1 \(.*, pid {ranks[1].pid}\), in 5 of 5")
        report = self.report(0)
        self.assertEqual((report["healthy"], report["cause"], report["size"]), (True, None, 3))
        self.assertEqual(report["last_to_arrive"]["rank"], 1)
        self.assertEqual(report["communicators"][0]["finished"], 5)
        self.assertEqual([rail["state"] for rail in report["rails"]], ["up"])

    def test_a_job_that_is_always_waiting_but_gets_on_is_healthy(self) -> None:
        ranks = self.job(2)
        for rank in ranks:
            rank.order(f"loop 0 100000 {20 * rank.rank}")
        self.expect(0, self.start(BELAY, "status"))

    def test_a_job_that_has_made_no_call_for_long_says_so(self) -> None:
        self.job(2)
        self.assertNotIn("last call", self.status(0, "--stuck-after", "10m"))
        idle = r"\Ahealthy: .*; the last call of any rank was [\d.]+ m?s ago\n"
        self.assertRegex(self.status(0, "--stuck-after", "1ms"), idle)

    def test_a_communicator_that_is_gone_was_still_a_call(self) -> None:
        ranks = self.job(2)
        self.do(ranks, "create 1", "wait")
        time.sleep(0.5)
        began = time.monotonic()
        self.do(ranks, "destroy 1", "wait")
        self.do(ranks[:1], "allreduce 0")
        idle = self.expect_cause("not_posted", 1)["cause"]["last_call_seconds"]
        self.assertLess(idle, time.monotonic() - began)

    def test_one_of_64_ranks_has_not_posted(self) -> None:
        ranks = self.job(64, BELAY_NAME="dp", BELAY_HOST="node5")
        self.do(ranks, "loop 0 2 0")
        self.do(ranks[:37] + ranks[38:], "allreduce 0")
        # With no flag, and at once: the job must not pass for healthy.
        text = self.expect(1, self.start(BELAY, "status")).stdout
        verdict = rf'rank 37 \(node5, pid {ranks[37].pid}\) has not posted allreduce #2 on "dp"; '
        self.assertRegex(text, rf"\A{verdict}alive, last call [\d.]+ m?s ago\n")
        self.assertIn('ranks 0-36, 38-63 wait in allreduce #2 on "dp" for rank 37', text)
        self.assertLess(len(text.splitlines()), 24)

        self.do(ranks[37:38], "allreduce 0")
        self.do(ranks, "wait")
        self.status(0)

    def test_waits_are_followed_across_communicators_to_the_first_cause(self) -> None:
        ranks = self.job(4)
        for rank in ranks:
            self.do([rank], "set name tp", f"split 1 0 {rank.rank // 2}")
            self.do([rank], "set name dp", f"split 2 0 {rank.rank % 2}")
        self.do(ranks, "wait")
        self.do(ranks[0:1], "allreduce 2")
        self.do(ranks[2:3], "allreduce 1")
        report = self.expect_cause("not_posted", 3)
        cause = report["cause"]
        self.assertEqual((cause["comm"], cause["comm_rank"], cause["pid"]), ("tp", 1, ranks[3].pid))
        self.assertEqual([(w["rank"], w["comm"]) for w in cause["path"]], [(0, "dp"), (2, "tp")])
        self.assertIn('on "tp", where it is rank 1', report["verdict"])

        self.do(ranks[3:4], "recv 0 1")
        self.assertIn("not posted send #0 to rank 3", self.expect_cause("not_posted", 1)["verdict"])

    def test_a_wait_for_a_signal_leads_to_its_sender(self) -> None:
        ranks = self.job(3)
        self.do(ranks, "window 0", "wait")
        self.do(ranks[:1], "recv 0 2")
        self.do(ranks[2:], "wait_signal 0 1 3")
        verdict = self.expect_cause("no_signal", 1)["verdict"]
        self.assertIn('has not raised signal 3 of window 0 to 1 at rank 2 on "world"', verdict)
        self.do(ranks[1:2], "signal 0 2 3")
        self.do(ranks[2:], "wait")
        self.expect_cause("not_posted", 2)

    def test_the_odd_one_out_of_a_deadlock_is_named(self) -> None:
        ranks = self.job(4)
        self.do(ranks, "set name other", "create 1", "wait")
        self.do(ranks[:2] + ranks[3:], "allreduce 0")
        self.do(ranks[2:3], "allreduce 1")
        self.assertIn("wait for each other", self.expect_cause("deadlock", 2)["verdict"])

    def test_a_receive_that_was_posted_ahead_explains_nothing(self) -> None:
        ranks = self.job(2)
        self.do(ranks[1:], "recv 0 0")
        self.do(ranks, "loop 0 1 0")
        self.do(ranks[:1], "allreduce 0")
        self.expect_cause("not_posted", 1)

    def test_stopped_ranks_are_listed_and_come_before_any_wait(self) -> None:
        ranks = self.job(4)
        self.do(ranks[:1], "allreduce 0")
        for rank in ranks[2:]:
            rank.stop()
        report = self.expect_cause("stopped", 2)
        self.assertEqual((report["no_reply"], report["waiting"][0]["ranks"]), ([2, 3], [0]))
        self.assertIn("Did not reply: ranks 2-3", self.status(1))
        for rank in ranks[:2]:
            rank.stop()
        self.assertEqual(self.expect_cause("stopped", 0)["no_reply"], [0, 1, 2, 3])

    def test_a_failure_is_the_verdict(self) -> None:
        ranks = self.job(3)
        self.do(ranks[:2], "allreduce 0")
        os.kill(ranks[2].pid, signal.SIGKILL)
        self.expect_failure(ranks[:2], "BELAY_ERR_PEER_DEAD")
        report = self.expect_cause("failure", 2)
        self.assertEqual((report["state"], report["no_reply"]), ("failed", [2]))

    def test_a_rank_that_has_said_goodbye_is_not_missed(self) -> None:
        ranks = self.job(3)
        self.do(ranks[1:2], "destroy 0", "wait")
        self.assertEqual(self.report(0)["left"], [1])

    def test_create_says_who_has_not_arrived(self) -> None:
        ranks = self.launch(4)
        self.do(ranks[1:2], "create 0")
        self.wait_until(lambda: self.ask().returncode == 1)
        self.expect_cause("create", 0)
        self.assertEqual(self.report(1, "--stuck-after", "10m")["state"], "starting")
        self.do([ranks[0], ranks[3]], "create 0")
        self.wait_until(lambda: self.report(1)["waiting"][0]["for"] == [2])
        self.assertEqual(self.expect_cause("create", 2)["waiting"][0]["ranks"], [0, 1, 3])
        self.do(ranks[2:3], "create 0")
        self.do(ranks, "wait")
        self.status(0)


class Recovery(PuppetTest):
    def test_through_a_death_a_shrink_and_a_grow(self) -> None:
        members = self.folder / "members"
        variables: dict[str, Word] = {"BELAY_MEMBERS_FILE": members, "BELAY_SECRET": "shared"}
        first, *ranks = self.job(4, **variables)
        self.do(ranks, "allreduce 0")
        os.kill(first.pid, signal.SIGKILL)
        self.expect_failure(ranks, "BELAY_ERR_PEER_DEAD")
        self.do(ranks[:2], "shrink 1 0")
        self.wait_until(lambda: self.report(1)["cause"]["kind"] != "failure")
        self.assertIn("has not called shrink", self.expect_cause("not_posted", 3)["verdict"])

        self.do(ranks[2:], "shrink 1 0")
        self.do(ranks, "wait")
        report = self.report(0)
        self.assertEqual([comm["state"] for comm in report["communicators"]], ["replaced", "ready"])
        self.assertEqual((report["size"], report["no_reply"]), (3, []))
        self.do(ranks, "destroy 0", "wait")
        self.do(ranks[1:], "agree 1")
        self.assertEqual(self.expect_cause("not_posted", 0)["cause"]["pid"], ranks[0].pid)
        self.do(ranks[:1], "agree 1")
        self.do(ranks, "wait")

        def has_a_joiner() -> bool:
            self.do(ranks, "agree 1", "wait")
            ranks[0].order("joiners")
            return ranks[0].answer() == "BELAY_OK"

        door, path = self.listen()
        self.start(PUPPET, path, **variables)
        (joiner,) = self.accept(door, 1)
        self.do([joiner], "join 2")
        self.wait_until(has_a_joiner)
        self.do(ranks, "grow 2 1")
        self.do([*ranks, joiner], "wait")
        self.do(ranks, "allreduce 2")
        self.assertEqual(self.expect_cause("not_posted", 3)["cause"]["pid"], joiner.pid)
        self.assertIn("failure: rank 0", self.call(BELAY, "trace").stdout)

    def test_a_stopped_rank_that_was_left_behind_does_not_count(self) -> None:
        *ranks, last = self.job(3, BELAY_PEER_TIMEOUT="1s")
        self.do(ranks, "allreduce 0")
        last.stop()
        self.expect_failure(ranks, "BELAY_ERR_PEER_SILENT")
        self.do(ranks, "shrink 1 0", "wait", "destroy 0", "wait")
        self.assertEqual(self.report(0)["size"], 2)


class Hosts(PuppetTest):
    def test_a_job_is_seen_from_a_host_whose_only_rank_is_stopped(self) -> None:
        ranks = self.launch_on_two_hosts(2)
        self.do(ranks, "create 0", "wait")
        self.do(ranks[:1], "allreduce 0")
        with ranks[0].on_its_host():
            self.expect_cause("not_posted", 1)
        ranks[1].stop()
        with ranks[1].on_its_host():
            self.assertEqual(self.expect_cause("stopped", 1)["waiting"][0]["ranks"], [0])
        with ranks[0].on_its_host():
            began = time.monotonic()
            self.assertEqual(self.expect_cause("no_reply", 1)["cause"]["host"], "host1")
            self.assertLess(time.monotonic() - began, GENEROUS_SECONDS)
        outside = self.expect(3, self.start(BELAY, "status", ranks[1].pid))
        self.assertIn(f"pid {ranks[1].pid} is a rank in another", outside.stderr)

    def test_waits_are_followed_as_far_as_this_hosts_secrets_reach(self) -> None:
        ranks = self.launch_on_two_hosts(4)
        for pair, slot in ((ranks[1:3], 0), (ranks[2:], 1)):
            self.create_by_id(pair, slot)
            self.do(pair[:1], f"allreduce {slot}")
        with ranks[1].on_its_host():
            self.assertIn("ask on host1", self.expect_cause("not_asked", 3)["verdict"])
        with ranks[2].on_its_host():
            self.assertEqual(len(self.expect_cause("not_posted", 3)["cause"]["path"]), 2)

    def test_create_is_seen_from_a_host_that_does_not_serve_the_root(self) -> None:
        ranks = self.launch_on_two_hosts(4)
        self.do(ranks[:1] + ranks[2:], "create 0")
        with ranks[3].on_its_host():
            self.wait_until(lambda: "rank 1 never" in self.ask().stdout)
            self.assertEqual(self.expect_cause("create", 1)["waiting"][0]["ranks"], [0, 2, 3])

    def test_a_lost_rail_shows_and_is_in_the_trace(self) -> None:
        ranks = self.launch_on_two_hosts(2)
        self.do(ranks, "create 0", "wait")

        def rails() -> list[str]:
            self.do(ranks, "loop 0 2 0")
            return [rail["state"] for rail in json.loads(self.ask("--json").stdout)["rails"]]

        with ranks[1].on_its_host():
            self.wait_until(lambda: rails() == ["up"] * 4)
            set_interface("n1r0", False)
            self.wait_until(lambda: rails() == ["down", "up"] * 2)
            self.assertIn("n1r0 of host1", self.expect_cause("rail", 1)["verdict"])
            self.assertIn("host1 n1r0 (tcp): DOWN to rank 0", self.status(1))
            self.assertIn("rail down: rank 0 lost rail n0r0", self.call(BELAY, "trace").stdout)
            set_interface("n1r0", True)
            self.wait_until(lambda: rails() == ["up"] * 4)
            self.assertGreater(self.report(0)["rails"][0]["failovers"], 0)

    def test_a_rail_that_was_lost_before_a_shrink_is_still_missed(self) -> None:
        pull = ("--from-first-op", "--at", "2s:pull:host1/rail0")
        *ranks, victim = everyone = self.launch_on_two_hosts(4, *pull)
        self.do(everyone, "create 0", "wait")

        def rails(members: list[Puppet], slot: int) -> list[str]:
            self.do(members, f"loop {slot} 2 0")
            found = json.loads(self.ask("--json").stdout)["rails"]
            return [rail["state"] for rail in found if rail["transport"] == "tcp"]

        with ranks[2].on_its_host():
            self.wait_until(lambda: rails(everyone, 0) == ["down", "up"] * 2)
            os.kill(victim.pid, signal.SIGKILL)
            self.do(ranks, "shrink 1 0", "wait", "destroy 0", "wait")
            self.wait_until(lambda: rails(ranks, 1) == ["down", "up"] * 2)
            self.assertIn("n1r0 of host1", self.expect_cause("rail", 2)["verdict"])


class Finding(PuppetTest):
    def expect_found(self, ranks: list[Puppet]) -> None:
        self.do(ranks[:-1], "allreduce 0")
        self.expect_cause("not_posted", len(ranks) - 1)

    def by_hand(self, environments: list[dict[str, Word]]) -> list[Puppet]:
        door, path = self.listen()
        for variables in environments:
            self.start(PUPPET, path, **variables)
        return self.accept(door, len(environments))

    def test_mpirun(self) -> None:
        self.require(shutil.which("mpirun"), "mpirun")
        flags = ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2")
        mca = {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_plm": "isolated"}
        ranks = self.job(2, "mpirun", *flags, **mca)
        self.expect_found(ranks)

    def test_the_variables_of_torchrun(self) -> None:
        common: dict[str, Word] = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 99}
        ranks = self.by_hand([common | {"RANK": rank} for rank in range(2)])
        self.do(ranks, "create 0", "wait")
        self.expect_found(ranks)

    def test_unique_ids_and_no_launcher(self) -> None:
        ranks = self.by_hand([{}] * 3)
        self.create_by_id(ranks, 0)
        self.create_by_id(ranks[:0:-1], 1)
        self.do(ranks[:1], "recv 0 1")
        self.do(ranks[1:2], "allreduce 1")
        self.assertEqual(self.expect_cause("not_posted", 2)["cause"]["comm_rank"], 0)

    def test_ranks_that_share_a_process_do_not_excuse_each_other(self) -> None:
        (both,) = self.by_hand([{}])
        self.create_by_id([both, both], 0, 1)
        self.do([both], "allreduce 0")
        self.assertEqual(self.expect_cause("not_posted", 1)["size"], 2)

    def test_without_a_communicator_of_all_the_launcher_numbers_the_ranks(self) -> None:
        ranks = self.launch(4)
        self.create_by_id(ranks[:2], 0)
        self.create_by_id(ranks[2:], 0)
        self.do(ranks[2:3], "allreduce 0")
        self.assertEqual(self.expect_cause("not_posted", 3)["size"], 4)

    def test_one_of_several_jobs_is_named_by_pid_launcher_or_communicator(self) -> None:
        first = self.job(2, BELAY_NAME="first")
        second = self.job(3, BELAY_NAME="second")
        listing = self.expect(2, self.start(BELAY, "status")).stderr
        self.assertRegex(listing, r'2 jobs.*pid \d+ \("first", 2 ranks\)')
        self.assertIn('("second", 3 ranks)', listing)
        self.assertEqual(self.report(0, " first ")["size"], 2)
        self.assertEqual(self.report(0, first[1].pid)["size"], 2)
        self.assertEqual(self.report(0, self.launcher.child.pid)["size"], len(second))
        self.assertIn('"third"', self.expect(3, self.start(BELAY, "status", "third")).stderr)

    def test_a_name_may_be_in_any_case_unless_that_is_ambiguous(self) -> None:
        self.job(1, BELAY_NAME="Dp")
        self.assertEqual(self.report(0, "DP")["size"], 1)
        self.call(BELAY, "trace", "--job", " ")
        self.job(2, BELAY_NAME="dp")
        self.assertEqual(self.report(0, "dp")["size"], 2)
        self.status(2, "DP")

    def test_killed_ranks_leave_no_file_and_no_job(self) -> None:
        places = {"TMPDIR": self.folder / "tmp", "XDG_RUNTIME_DIR": self.folder / "run"}
        for place in places.values():
            place.mkdir()
        ranks = self.job(2, **places)
        self.status(0)
        files = [
            os.readlink(fd)
            for rank in ranks
            for fd in Path(f"/proc/{rank.pid}/fd").iterdir()
            if fd.is_file()
        ]
        self.assertEqual([name for name in files if not name.startswith("/memfd:")], [])
        for rank in ranks:
            os.kill(rank.pid, signal.SIGKILL)
        self.launcher.finish()
        self.assertEqual([list(place.iterdir()) for place in places.values()], [[], []])
        self.assertIn("no job", self.expect(3, self.start(BELAY, "status")).stderr)

    def test_another_user_sees_no_job(self) -> None:
        if "4294967295" not in Path("/proc/self/uid_map").read_text():
            self.skipTest("only root can be another user")
        ranks = self.job(2)
        copy = self.folder / "copy"
        shutil.copytree(BUILD / "lib", copy / "lib", ignore=shutil.ignore_patterns("*nccl*"))
        (copy / "bin").mkdir()
        shutil.copy(BELAY, copy / "bin")
        self.folder.chmod(0o755)
        for words in (["status"], ["status", str(ranks[0].pid)], ["trace"]):
            command = [str(copy / "bin" / "belay"), *words]
            result = subprocess.run(command, user=NOBODY, capture_output=True, check=False)
            self.assertEqual((result.returncode, result.stdout), (3, b""), result.stderr)
        self.status(0)


class Forms(PuppetTest):
    def test_json_prometheus_and_traces_keep_a_users_text_as_text(self) -> None:
        given, name = 'a "b" \\ é\r\nc\u2028d\x85e\\', 'a "b" \\ é  c???d??e\\'
        ranks = self.job(2, BELAY_NAME=given, BELAY_HOST="h\udcff\x1b[1m")
        self.do(ranks[:1], "allreduce 0")
        (line,) = self.status(1, "--json").splitlines()
        cause = json.loads(line)["cause"]
        self.assertEqual((cause["comm"], cause["host"]), (name, "h? [1m"))
        events = json.loads(self.call(BELAY, "trace").stdout)["traceEvents"]
        self.assertEqual({event["args"]["comm"] for event in events if event["ph"] != "M"}, {name})

        lines = self.status(1, "--prometheus").splitlines()
        samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        label = r'\w+="([^"\\]|\\["\\])*"'
        for series in samples:
            self.assertRegex(series, rf"\Abelay_\w+(\{{{label}(,{label})*\}})?\Z")
            self.assertIn(f"# TYPE {re.split('{', series)[0]} gauge", lines)
        self.assertEqual((samples["belay_healthy"], samples["belay_cause_rank"]), ("0", "1"))
        self.assertGreaterEqual(float(samples['belay_rank_wait_seconds{rank="0"}']), 0.2)

    def test_watch_follows_one_job_until_it_ends(self) -> None:
        ranks = self.job(2)
        flags = ["--watch", "--json", "--interval", "20 ms", "--stuck-after", "50ms"]
        watch = self.start(BELAY, "status", *flags)
        self.wait_until(lambda: '"healthy":true' in watch.stdout)
        self.job(1)
        self.do(ranks[:1], "allreduce 0")
        self.wait_until(lambda: '"healthy":false' in watch.stdout)
        for rank in ranks:
            rank.order("exit")
        lines = self.expect(3, watch).stdout.splitlines()
        self.assertEqual({json.loads(line)["size"] for line in lines}, {2})

    def test_bad_flags_are_refused(self) -> None:
        self.expect_refusal("not both", "status", "--json", "--prometheus")
        self.expect_refusal("--stuck-after", "status", "--stuck-after", "soon")
        self.expect_refusal("1ms", "status", "--interval", "0s")
        self.expect_refusal('"two"', "status", "one", "two")

    def test_every_command_has_an_example(self) -> None:
        listing = self.call(BELAY, "--help").stdout
        commands = re.findall(r"^  ([a-z]+) ", listing, re.MULTILINE)
        self.assertGreaterEqual(set(commands), {"run", "info", "perf", "status", "trace", "chaos"})
        for command in commands:
            example = self.call(BELAY, command, "--help").stdout.partition("\nExample")[2]
            self.assertIn(f"belay {command}", example)


main()
