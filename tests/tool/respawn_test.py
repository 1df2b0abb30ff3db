"""belay run --respawn, with shell commands that play members and joiners."""

import os
import signal
from itertools import pairwise

from run_support import NAP, RunTest, all_gone
from support import main

# What the library does once a rank is a member.
BE_MEMBER = 'f=$BELAY_MEMBERS_FILE; echo "list of $BELAY_RANK" >$f.new; mv $f.new $f'


def await_file(name: str) -> str:
    return f"until [ -e $HOME/{name} ]; do sleep 0.02; done"


class Respawn(RunTest):
    def test_a_dead_rank_comes_back_as_a_joiner_and_the_job_succeeds(self) -> None:
        script = f"""case $BELAY_RANK,$BELAY_JOIN in
            1,) printf unfinished; kill -KILL $$;;
            1,1) echo $RANK $LOCAL_RANK $TORCHELASTIC_RESTART_COUNT; {BE_MEMBER}; touch $HOME/in;;
            *) {await_file("in")}; echo founder$BELAY_JOIN;;
            esac"""
        job = self.job(2, script, "--respawn", BELAY_JOIN=1)
        self.assertEqual(self.lines(job), ["[0] founder", "[1] 1 1 1", "[1] unfinished"])
        self.assertIn("replacing rank 1 (1 of at most 10)", job.stderr)

    def test_replacements_back_off_and_stop_at_the_limit(self) -> None:
        script = f"[ $BELAY_RANK = 1 ] && date +%s.%N && exit 3; {await_file('go')}"
        job = self.job(2, script, "--max-respawns", 3, "--no-prefix")
        self.wait_until(lambda: "rank 1 is not replaced again" in job.stderr)
        (self.folder / "go").touch()

        starts = [float(line) for line in self.expect(3, job).stdout.split()]
        self.assertEqual(len(starts), 4)
        for (earlier, later), least in zip(pairwise(starts), (0.1, 0.2, 0.4), strict=True):
            self.assertGreaterEqual(later - earlier, least)

    def test_a_replacement_of_rank_0_reads_a_live_members_list(self) -> None:
        script = f"""case $BELAY_RANK,$BELAY_JOIN in
            0,) {BE_MEMBER}; touch $HOME/first; {await_file("second")}; exit 1;;
            0,1) cat $BELAY_MEMBERS_FILE; {BE_MEMBER}; touch $HOME/in;;
            1,) {await_file("first")}; {BE_MEMBER}; touch $HOME/second; {await_file("in")};;
            esac"""
        self.assertEqual(self.lines(self.job(2, script, "--respawn")), ["[0] list of 1"])

    def test_a_machines_only_rank_leaves_its_list_to_every_replacement(self) -> None:
        script = f"""[ $BELAY_JOIN ] || {{ {BE_MEMBER}; exit 1; }}
            cat $BELAY_MEMBERS_FILE; [ $TORCHELASTIC_RESTART_COUNT = 2 ]"""
        job = self.job(1, script, "--respawn", "--nodes=2", "--node-rank=1", "--root=localhost:1")
        self.assertEqual(self.lines(job), ["[1] list of 1"] * 2)

    def test_the_dead_ranks_children_do_not_meet_its_replacement(self) -> None:
        script = f"[ $BELAY_RANK,$BELAY_JOIN = 1, ] || exec sleep 600; ({NAP}) & echo $!; exit 1"
        job = self.job(2, script, "--respawn", "--no-prefix")
        self.wait_until(lambda: "replacing" in job.stderr)
        self.wait_until(lambda: all_gone([int(job.stdout)]))
        self.assertIsNone(job.child.poll())

    def test_a_replacement_with_nobody_to_join_is_ended(self) -> None:
        jobs = {
            status: self.job(
                2,
                f"""[ $BELAY_JOIN ] && touch $HOME/{status} && exec sleep 600
                [ $BELAY_RANK = 1 ] && exit 9; {await_file(str(status))}; exit {status}""",
                "--respawn",
            )
            for status in (0, 5)
        }
        for status, job in jobs.items():
            self.assertIn("ending the replacement for rank 1", self.expect(status, job).stderr)

    def test_a_replacement_that_has_joined_may_outlive_the_founders(self) -> None:
        script = f"""[ $BELAY_RANK = 0 ] && {{ {await_file("in")}; exit; }}
            [ $BELAY_JOIN ] || exit 1; {BE_MEMBER}; touch $HOME/in; sleep 1.5; echo saved"""
        self.assertEqual(self.lines(self.job(2, script, "--respawn")), ["[1] saved"])

    def test_a_program_that_always_fails_ends_the_job(self) -> None:
        self.expect(4, self.job(3, "exit 4", "--max-respawns", 1000))

    def test_a_failure_after_a_success_counts(self) -> None:
        job = self.job(2, f"[ $BELAY_RANK = 0 ] && exit; {await_file('go')}; exit 6", "--respawn")
        self.wait_until(lambda: "rank 0" in job.stderr)
        (self.folder / "go").touch()
        self.assertNotIn("replacing", self.expect(6, job).stderr)

    def test_nobody_is_replaced_once_the_user_ends_the_job(self) -> None:
        slow = "[ $BELAY_RANK = 0 ] && trap 'sleep 0.4; exit 1' TERM"
        job = self.job(2, f"{slow}; echo up; {NAP}", "--respawn")
        self.wait_until(lambda: job.stdout.count("up") == 2)
        job.child.terminate()
        self.wait_until(lambda: job.child.poll() is not None)
        self.assertIn(job.child.returncode, (1, 128 + signal.SIGTERM))
        self.assertNotIn("replacing", job.stderr)

    def test_a_program_that_cannot_start_is_not_tried_again(self) -> None:
        job = self.job(2, "true", "--respawn", PATH=self.folder)
        self.assertEqual(self.expect(127, job).stderr.count("\n"), 1)

    def test_the_folder_is_private_and_goes_with_a_killed_launcher(self) -> None:
        job = self.job(1, f"{BE_MEMBER}; echo up; {NAP}", "--respawn", TMPDIR=self.folder)
        self.wait_until(lambda: job.stdout)
        (folder,) = self.folder.glob("belay-run-*")
        self.assertEqual(folder.stat().st_mode & 0o777, 0o700)
        os.kill(job.child.pid, signal.SIGKILL)
        self.wait_until(lambda: not folder.exists())

    def test_a_bad_tmpdir_is_named(self) -> None:
        job = self.job(1, "echo started", "--respawn", TMPDIR=self.folder / "absent")
        self.assertIn("absent (TMPDIR): No such file", self.expect(125, job).stderr)

    def test_a_joining_machine_keeps_the_jobs_root_and_secret(self) -> None:
        script = "echo $BELAY_JOIN $BELAY_ROOT ${BELAY_SECRET-none}"
        job = self.job(1, script, "--join", BELAY_ROOT="localhost:5000")
        self.assertEqual(self.lines(job), ["[0] 1 localhost:5000 none"])


main()
