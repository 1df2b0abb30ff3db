"""What the tests of the tool share. Each is run as: NAME_test.py BUILD_DIRECTORY [CASE...]"""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

BUILD = Path(sys.argv.pop(1)).resolve()
SOURCE = Path(__file__).resolve().parents[2]
BELAY = BUILD / "bin" / "belay"
PATIENCE = 120  # seconds; no test waits for it to pass
QUICK_PERF = ["perf", "-b", "4K", "-e", "4K", "-n", "2", "-w", "0", "--json"]
LAUNCHER_VARIABLES = ("BELAY_", "OMPI_", "PMI", "SLURM_", "MASTER_", "LOCAL_", "RANK", "WORLD_SIZE")

Word = str | int | Path
Result = subprocess.CompletedProcess[str]


class Process:
    """A program that runs in a session of its own, with its output in files."""

    def __init__(self, command: list[str], environment: dict[str, str], folder: Path) -> None:
        self.folder = folder
        with open(folder / "out", "w") as out, open(folder / "err", "w") as err:
            self.child = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        # An interrupted case skips its cleanups.
        atexit.register(self.end)

    @property
    def stdout(self) -> str:
        return (self.folder / "out").read_text()

    @property
    def stderr(self) -> str:
        return (self.folder / "err").read_text()

    def finish(self) -> Result:
        status = self.child.wait(PATIENCE)
        return subprocess.CompletedProcess(self.child.args, status, self.stdout, self.stderr)

    def end(self) -> None:
        self.child.kill()
        self.child.wait()


class ToolTest(unittest.TestCase):
    """Gives each case a home directory of its own, and an environment that no launcher has set."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith((*LAUNCHER_VARIABLES, "XDG_"))
        }
        self.environment |= {"HOME": folder.name, "LC_ALL": "C", "BELAY_RAILS": "lo"}

    def start(self, *command: Word, **variables: Word) -> Process:
        environment = self.environment | {name: str(value) for name, value in variables.items()}
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        process = Process([str(word) for word in command], environment, folder)
        self.addCleanup(process.end)
        return process

    def expect(self, status: int, process: Process) -> Result:
        result = process.finish()
        self.assertEqual(result.returncode, status, f"{result.stdout:.4000}\n{result.stderr:.4000}")
        return result

    def call(self, *command: Word, **variables: Word) -> Result:
        return self.expect(0, self.start(*command, **variables))

    def expect_refusal(self, words: str, *arguments: Word) -> None:
        with self.subTest(arguments=arguments):
            result = self.expect(2, self.start(BELAY, *arguments))
            self.assertIn(words, result.stderr)
            self.assertEqual(result.stdout, "")

    def expect_checked_job(self, ranks: int, output: str) -> Any:
        """The output is that of belay perf --json."""
        report = json.loads(output)
        self.assertEqual((report["ranks"], report["wrong"], report["ok"]), (ranks, 0, True))
        return report

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline, "the condition never came true")
            time.sleep(0.01)

    def reserve_port(self, port: int = 0) -> int:
        """No other test gets it, and rank 0 can still listen on it."""
        holder = socket.socket()
        self.addCleanup(holder.close)
        holder.bind(("127.0.0.1", port))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return int(holder.getsockname()[1])

    def require(self, present: object, what: str) -> None:
        """For what scripts/test installs: in CI, it must be there."""
        if not present and os.environ.get("CI"):
            self.fail(f"{what} is missing")
        if not present:
            self.skipTest(f"{what} is missing")


def has_gpu() -> bool:
    info = subprocess.run([BELAY, "info"], capture_output=True, text=True, check=False)
    return "GPUs\n  0 " in info.stdout


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = unittest.main(exit=False, verbosity=2).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(77 if len(result.skipped) >= result.testsRun else 0)
