"""What the tests of belay run share."""

from pathlib import Path

from support import BELAY, Process, ToolTest, Word

NAP = "while :; do sleep 0.05; done"


def state_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def all_gone(pids: list[int]) -> bool:
    return all(state_of(pid) in "XZ" for pid in pids)


class RunTest(ToolTest):
    def job(self, ranks: int, script: str, *flags: Word, **variables: Word) -> Process:
        return self.start(BELAY, "run", "-n", ranks, *flags, "--", "sh", "-c", script, **variables)

    def started(self, ranks: int, script: str) -> tuple[Process, list[int]]:
        """Waits for a line from each rank, and gives the numbers in those lines."""
        job = self.job(ranks, script, "--no-prefix")
        self.wait_until(lambda: job.stdout.count("\n") >= ranks)
        return job, [int(word) for word in job.stdout.split()]

    def lines(self, job: Process) -> list[str]:
        return sorted(self.expect(0, job).stdout.splitlines())
