"""What the package's tests share. Each is run as: test_NAME.py BUILD_DIRECTORY [CASE...]

They use the package in this source tree, and the library in that build.
"""

import ctypes
import faulthandler
import functools
import importlib.util
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "tool"))

from support import BELAY, BUILD, PATIENCE, SOURCE, Process, ToolTest, has_gpu, main

__all__ = ["BELAY", "BUILD", "PATIENCE", "SOURCE", "has_gpu", "main"]

sys.path.insert(0, str(SOURCE / "python"))
ctypes.CDLL(str(BUILD / "lib" / "libbelay.so.0"))

IS_RANK = "TEST_IS_RANK"
if IS_RANK not in os.environ:
    # For the communicators that a case makes itself. A log line would split the case's report.
    os.environ |= {"BELAY_RAILS": "lo", "BELAY_LOG": "off"}


class PackageTest(ToolTest):
    """The programs that a case starts can import belay_ccl."""

    def setUp(self) -> None:
        super().setUp()
        libraries = [str(BUILD / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        self.environment |= {
            "PYTHONPATH": str(SOURCE / "python"),
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            "OMP_NUM_THREADS": "1",
            # Each case has a home of its own, where CuPy would compile everything again.
            "CUPY_CACHE_DIR": str(BUILD / "cupy-cache"),
        }

    def require_module(self, name: str) -> None:
        self.require(importlib.util.find_spec(name), name)

    def start_ranks(self, count: int, *arguments: str | Path, **variables: str) -> list[Process]:
        """Starts Python once for each rank of a job. Unlike a launcher, it lets any rank die."""
        job = {"BELAY_SIZE": str(count), "BELAY_ROOT": f"127.0.0.1:{self.reserve_port()}"}
        job |= {"BELAY_SECRET": "a secret of this test", **variables}
        return [
            self.start(sys.executable, *arguments, BELAY_RANK=rank, **job) for rank in range(count)
        ]


def _skip_file(reason: str) -> NoReturn:
    print(f"skipped: {reason}")
    sys.exit(77)


def require_numpy() -> None:
    """In CI it must be there, and the import that follows fails."""
    if not importlib.util.find_spec("numpy") and not os.environ.get("CI"):
        _skip_file("numpy is missing")


def require_gpu() -> None:
    if IS_RANK not in os.environ and not has_gpu():
        _skip_file("there is no GPU")
    if not importlib.util.find_spec("cupy"):
        _skip_file("cupy is missing")


Case = TypeVar("Case", bound=PackageTest)


def on_ranks(
    count: int, *, ends: dict[int, int] | None = None, needs: str = "", **variables: str
) -> Callable[[Callable[[Case], None]], Callable[[Case], None]]:
    """Runs a case's body in each process of a job.

    `ends` has the exit statuses that are not 0, and `needs` names a module.
    """

    def decorate(body: Callable[[Case], None]) -> Callable[[Case], None]:
        @functools.wraps(body)
        def case(self: Case) -> None:
            if IS_RANK in os.environ:
                # A rank that hangs says where, and ends.
                faulthandler.register(signal.SIGALRM, chain=True)
                signal.alarm(PATIENCE - 5)
                body(self)
                return
            if needs:
                self.require_module(needs)
            name = f"{type(self).__name__}.{body.__name__}"
            ranks = self.start_ranks(count, sys.argv[0], BUILD, name, **variables, **{IS_RANK: "1"})
            statuses = [process.finish().returncode for process in ranks]
            expected = [(ends or {}).get(rank, 0) for rank in range(count)]
            # Indented, so that the ranks' own reports are not counted as cases.
            output = "".join(
                f"\n  [{rank}] {line}"
                for rank, process in enumerate(ranks)
                for line in (process.stdout + process.stderr).splitlines()
            )
            self.assertEqual(statuses, expected, output)
            self.assertNotRegex(output, "Traceback|Exception ignored")

        return case

    return decorate
