"""belay run, with plain shell commands as its ranks."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from run_support import NAP, RunTest, all_gone, state_of
from support import BELAY, BUILD, PATIENCE, Word, main

# Each rank leaves a child, and a daemon in another session, then prints: keeper, rank, those two.
FAMILY = """
sleep 600 & child=$!
daemon=$(setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!')
echo $PPID $$ $child $daemon
"""


class Environment(RunTest):
    def test_each_rank_learns_its_place(self) -> None:
        job = self.job(3, "echo $BELAY_RANK $BELAY_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE")
        self.assertEqual(self.lines(job), ["[0] 0 3 0 3", "[1] 1 3 1 3", "[2] 2 3 2 3"])

    def test_each_rank_gets_the_variables_of_torchrun(self) -> None:
        script = "echo $RANK $WORLD_SIZE $GROUP_RANK $GROUP_WORLD_SIZE $ROLE_RANK $ROLE_WORLD_SIZE"
        job = self.job(2, script, "--nodes", 3, "--node-rank", 2, "--root", "localhost:5000")
        self.assertEqual(self.lines(job), ["[4] 4 6 2 3 4 6", "[5] 5 6 2 3 5 6"])

    def test_rank_0_can_open_the_store_of_torch(self) -> None:
        script = """if True:
            import os, socket
            address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            assert os.environ["BELAY_ROOT"] != "%s:%d" % address
            with socket.create_server(address), socket.create_connection(address):
                print(address[0])"""
        result = self.call(BELAY, "run", sys.executable, "-c", script)
        self.assertEqual(result.stdout, "[0] 127.0.0.1\n")

    def test_machines_agree_on_the_store(self) -> None:
        script, node = "echo $MASTER_ADDR $MASTER_PORT", ("--nodes", 2, "--node-rank", 1)
        for root, store in ((" localhost:29400 ", "localhost 29500"), ("[::1]:65500", "::1 65400")):
            for job in (
                self.job(1, script, *node, "--root", root),
                self.job(1, script, *node, BELAY_ROOT=root),
            ):
                self.assertEqual(self.lines(job), [f"[1] {store}"])

    def test_the_users_own_store_is_kept(self) -> None:
        job = self.job(1, "echo $MASTER_ADDR $MASTER_PORT", MASTER_ADDR="::1", MASTER_PORT=1234)
        self.assertEqual(self.lines(job), ["[0] ::1 1234"])

    def test_a_job_shares_a_root_and_a_new_secret(self) -> None:
        script = "echo $BELAY_ROOT $BELAY_SECRET"
        first, second = (self.lines(self.job(2, script, "--no-prefix")) for _ in range(2))
        self.assertRegex(first[0], r"^127\.0\.0\.1:\d+ [0-9a-f]{64}$")
        self.assertEqual(first[0], first[1])
        self.assertNotEqual(first[0].split()[1], second[0].split()[1])

    def test_the_users_own_secret_is_kept(self) -> None:
        job = self.job(1, "echo $BELAY_SECRET", BELAY_SECRET="my-own-long-enough-secret")
        self.assertEqual(self.lines(job), ["[0] my-own-long-enough-secret"])

    def test_the_secret_is_on_no_command_line(self) -> None:
        job = self.job(1, "echo $BELAY_SECRET; cat /proc/$$/cmdline /proc/$PPID/cmdline")
        secret, command_lines = self.expect(0, job).stdout.splitlines()
        self.assertIn(str(BELAY), command_lines)
        self.assertNotIn(secret.split()[1], command_lines)

    def test_a_node_numbers_its_ranks_and_makes_no_secret(self) -> None:
        script = "echo $BELAY_RANK $BELAY_SIZE $LOCAL_RANK $BELAY_ROOT ${BELAY_SECRET-none}"
        job = self.job(2, script, "--nodes", 3, "--node-rank", 2, "--root", " localhost:5000 ")
        self.assertEqual(
            self.lines(job), ["[4] 4 6 0 localhost:5000 none", "[5] 5 6 1 localhost:5000 none"]
        )

    def test_arguments_reach_the_program_as_they_are(self) -> None:
        result = self.call(BELAY, "run", "printf", "<%s>", "-n", "a b", "$HOME", "", "--help")
        self.assertEqual(result.stdout, "[0] <-n><a b><$HOME><><--help>\n")

    def test_only_rank_0_reads_the_input(self) -> None:
        job = self.start("sh", "-c", 'echo hello | "$0" run -n 3 cat', BELAY)
        self.assertEqual(self.lines(job), ["[0] hello"])

    def test_ranks_inherit_no_descriptor_or_blocked_signal(self) -> None:
        for command in (["ls", "/proc/self/fd"], ["grep", "SigBlk", "/proc/self/status"]):
            launched = self.call(BELAY, "run", "--no-prefix", *command)
            self.assertEqual(launched.stdout, self.call(*command).stdout)


class DropIn(RunTest):
    def copy_tree(self, name: str) -> Path:
        """The layout of an installed tree, and of a wheel. Gives the drop-in's path in it."""
        tree = self.folder / name
        (tree / "lib/belay/nccl").mkdir(parents=True)
        (tree / "bin").mkdir()
        shutil.copy(BUILD / "lib/libbelay.so.0", tree / "lib")
        self.belay = shutil.copy(BELAY, tree / "bin")
        return tree.resolve() / "lib/belay/nccl/libnccl.so.2"

    def test_the_one_beside_the_tool_is_loaded_with_the_users_own(self) -> None:
        for name in ("plain", "with space"):
            drop_in = self.copy_tree(name)
            self.call("cc", "-shared", "-x", "c", "/dev/null", "-o", drop_in)
            maps = self.call(self.belay, "run", "--nccl", "cat", "/proc/self/maps").stdout
            self.assertIn(str(drop_in), maps)
            plain = self.call(self.belay, "run", "cat", "/proc/self/maps").stdout
            self.assertNotIn("libnccl", plain)

        own = self.call(
            *(self.belay, "run", "--nccl", "printenv", "LD_PRELOAD"),
            LD_PRELOAD="libm.so.6",
            ASAN_OPTIONS="verify_asan_link_order=0",
        )
        self.assertEqual(own.stdout, "[0] libm.so.6:libnccl.so.2\n")

    def test_without_one_nothing_starts(self) -> None:
        self.copy_tree("bare")
        result = self.expect(125, self.start(self.belay, "run", "--nccl", "echo", "started"))
        self.assertRegex(result.stderr, "--nccl: .*/bare/.*libnccl.so.2: No such file")
        self.assertEqual(result.stdout, "")


class Output(RunTest):
    def test_stdout_and_stderr_stay_apart(self) -> None:
        result = self.expect(0, self.job(1, "echo out; echo; echo err >&2", "--quiet"))
        self.assertEqual((result.stdout, result.stderr), ("[0] out\n[0] \n", "[0] err\n"))

    def test_an_unterminated_line_comes_before_the_report(self) -> None:
        result = self.expect(0, self.job(1, "printf la >&2; sleep 0.1; printf st >&2"))
        self.assertRegex(result.stderr, r"^\[0\] last\nbelay run: rank 0 .* status 0\n$")

    def test_long_lines_of_several_ranks_do_not_mix(self) -> None:
        job = self.job(3, r"head -c 3000000 /dev/zero | tr '\0' $BELAY_RANK; echo")
        self.assertTrue(self.lines(job) == [f"[{r}] " + str(r) * 3000000 for r in range(3)])

    def test_a_line_is_split_only_past_the_limit(self) -> None:
        limit = 16 << 20
        for length, pieces in ((limit, [limit]), (limit + 5, [limit, 5])):
            job = self.job(1, rf"head -c {length} /dev/zero | tr '\0' x; echo", "--no-prefix")
            self.assertEqual([len(line) for line in self.expect(0, job).stdout.split()], pieces)

    def test_no_line_is_lost_or_reordered(self) -> None:
        lines = self.expect(0, self.job(2, "seq 30000")).stdout.splitlines()
        for prefix in ("[0] ", "[1] "):
            numbers = [int(line[4:]) for line in lines if line.startswith(prefix)]
            self.assertTrue(numbers == list(range(1, 30001)))

    def test_a_reader_that_leaves_ends_the_writers(self) -> None:
        result = self.call("sh", "-c", '"$0" run -n 2 yes | head -n 1', BELAY)
        self.assertEqual(result.stderr.count("Broken pipe"), 2)

    def test_lost_output_is_an_error(self) -> None:
        job = self.start("sh", "-c", '"$0" run echo hello >/dev/full', BELAY)
        self.assertIn("No space left", self.expect(125, job).stderr)

    def test_it_runs_with_its_output_closed(self) -> None:
        job = self.start("sh", "-c", """"$0" run sh -c 'echo a; exit 3' <&- >&- 2>&-""", BELAY)
        self.expect(3, job)


class Endings(RunTest):
    def test_survivors_keep_running_and_each_exit_is_reported(self) -> None:
        script = f"""[ $BELAY_RANK = 1 ] && kill -KILL $$
            until [ -e {self.folder}/go ]; do sleep 0.05; done; echo alive; exit $BELAY_RANK"""
        job = self.job(3, script)
        self.wait_until(lambda: "rank 1" in job.stderr)
        (self.folder / "go").touch()

        result = self.expect(128 + signal.SIGKILL, job)
        self.assertEqual(sorted(result.stdout.splitlines()), ["[0] alive", "[2] alive"])
        self.assertEqual(
            sorted(re.sub(r" \(pid \d+\)", "", result.stderr).splitlines()),
            [
                "belay run: rank 0 exited with status 0",
                "belay run: rank 1 was killed by signal 9 (Killed)",
                "belay run: rank 2 exited with status 2",
            ],
        )

    def test_a_program_that_cannot_start_is_reported_once(self) -> None:
        (self.folder / "text").touch()
        for name, status, why in (("absent", 127, "No such file"), ("text", 126, "Permission")):
            result = self.expect(status, self.start(BELAY, "run", "-n", 4, self.folder / name))
            self.assertRegex(result.stderr, f'^belay run: cannot start ".*/{name}": {why}.*\n$')

    def test_a_signal_reaches_each_rank_once(self) -> None:
        for name in ("INT", "TERM", "HUP"):
            script = (
                f"trap 'echo got; left=1' {name}; echo $$; until [ $left ]; do sleep 0.05; done"
            )
            job, _ = self.started(2, f"{script}; sleep 0.2; exit 7")
            os.killpg(job.child.pid, signal.Signals[f"SIG{name}"])  # as a terminal does
            self.assertEqual(self.expect(7, job).stdout.count("got"), 2)

    def test_a_second_ctrl_c_kills(self) -> None:
        job, _ = self.started(2, f"trap 'echo ignored' INT; echo $$; {NAP}")
        job.child.send_signal(signal.SIGINT)
        self.wait_until(lambda: job.stdout.count("ignored") == 2)
        time.sleep(0.3)  # an interrupt that comes sooner counts as an echo of the first
        job.child.send_signal(signal.SIGINT)
        self.expect(128 + signal.SIGKILL, job)

    def test_a_stopped_rank_can_be_terminated(self) -> None:
        job, pids = self.started(1, "echo $$; kill -STOP $$; sleep 600")
        self.wait_until(lambda: state_of(pids[0]) == "T")
        job.child.terminate()
        self.expect(128 + signal.SIGTERM, job)

    def test_ctrl_z_stops_the_job_and_it_can_go_on(self) -> None:
        job, pids = self.started(2, "echo $$; exec sleep 600")
        job.child.send_signal(signal.SIGTSTP)
        self.wait_until(lambda: all(state_of(pid) == "T" for pid in [job.child.pid, *pids]))
        job.child.send_signal(signal.SIGCONT)
        self.wait_until(lambda: all(state_of(pid) == "S" for pid in pids))

    def test_signals_pass_while_nobody_reads_the_output(self) -> None:
        script = f"echo $$ >{self.folder}/new; mv {self.folder}/new {self.folder}/pid; exec yes"
        command = [str(BELAY), "run", "--quiet", "sh", "-c", script]
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE) as job:
            self.wait_until((self.folder / "pid").exists)
            pid = int((self.folder / "pid").read_text())
            self.wait_until(lambda: state_of(pid) == state_of(job.pid) == "S")
            job.terminate()
            self.wait_until(lambda: all_gone([pid]))
            job.communicate(timeout=PATIENCE)
        self.assertEqual(job.returncode, 128 + signal.SIGTERM)


class Orphans(RunTest):
    def test_nothing_outlives_the_ranks(self) -> None:
        job, pids = self.started(2, FAMILY)
        self.expect(0, job)
        self.assertEqual(len(pids), 8)
        self.assertTrue(all_gone(pids))

    def test_nothing_outlives_a_killed_launcher(self) -> None:
        for kill in (os.kill, os.killpg):
            job, pids = self.started(2, FAMILY + "wait")
            self.assertFalse(any(all_gone([pid]) for pid in pids))
            kill(job.child.pid, signal.SIGKILL)
            self.wait_until(partial(all_gone, pids))

    def test_nothing_outlives_a_killed_keeper(self) -> None:
        job, pids = self.started(2, FAMILY + "wait")
        os.kill(pids[0], signal.SIGKILL)
        self.assertIn("keeper", self.expect(125, job).stderr)
        self.assertTrue(all_gone(pids))


class Refusals(RunTest):
    def test_a_bad_flag_is_named_and_nothing_starts(self) -> None:
        root = ("--root", "localhost:5000")
        cases: list[tuple[str, tuple[Word, ...]]] = [
            ('-n: "0"', ("-n", 0)),
            ('-n: "four"', ("-n", "four")),
            ('-n: "99999999999999999999"', ("-n", "9" * 20)),
            ("--frobnicate", ("--frobnicate",)),
            ("--node-rank", ("--nodes", 2, *root)),
            ("--root", ("--nodes", 2, "--node-rank", 0)),
            ("--root", ("--root", "")),
            ("--root", ("--root", "localhost:port")),
            ("--root", ("--join",)),
            ('--max-respawns: "-1"', ("--max-respawns", -1)),
            ("not below --nodes 2", ("--nodes", 2, "--node-rank", 2, *root)),
            ("not below --nodes 1", ("--node-rank", 1)),
            ("too many ranks", ("-n", 64, "--nodes", 65536, "--node-rank", 0, *root)),
        ]
        for words, flags in cases:
            self.expect_refusal(words, "run", *flags, "echo", "started")
        self.expect_refusal("no program", "run", "-n", 2)


main()
