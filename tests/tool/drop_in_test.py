"""The installed drop-in libnccl.so.2, its page in the docs, and CuPy's NCCL binding on it."""

import importlib.util
import re
import sys

from support import BELAY, BUILD, SOURCE, ToolTest, has_gpu, main

ASK_VERSION = """
import ctypes
version = ctypes.c_int()
ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(version))
print(version.value, open("/proc/self/maps").read())
"""


class DropIn(ToolTest):
    def test_a_moved_installation_preloads_its_own(self) -> None:
        self.call("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        prefix = (self.folder / "first").rename(self.folder / "moved")
        launch = (prefix / "bin" / "belay", "run", "-n", 1, "--no-prefix", "--nccl", "--")
        text = self.call(*launch, sys.executable, "-c", ASK_VERSION).stdout
        self.assertEqual(text.split()[0], "22809")
        folders = set(re.findall(r"(\S+)/lib(?:nccl|belay)\.so", text))
        self.assertEqual(folders, {f"{prefix}/lib", f"{prefix}/lib/belay/nccl"})

    def test_it_exports_only_nccls_names_and_the_docs_list_each(self) -> None:
        library = BUILD / "lib" / "belay" / "nccl" / "libnccl.so.2"
        lines = self.call("nm", "-D", "--defined-only", library).stdout.splitlines()
        names = {line.split()[2].removeprefix("p") for line in lines}
        self.assertIn("ncclAllReduce", names)
        page = (SOURCE / "docs" / "nccl.md").read_text()
        table = page.partition("## Calls")[2].partition("\n## ")[0]
        self.assertEqual(names - {f"nccl{name}" for name in re.findall(r"`(\w+)`", table)}, set())

    def test_cupy_runs_on_it(self) -> None:
        if not has_gpu() or not importlib.util.find_spec("cupy"):
            self.skipTest("there is no GPU, or no CuPy")
        script = SOURCE / "tests" / "tool" / "cupy_nccl_rank.py"
        launch = (BELAY, "run", "-n", 2, "--nccl", "--")
        job = self.call(*launch, sys.executable, script, self.folder / "id", NCCL_DEBUG="VERSION")
        self.assertEqual(job.stderr.count("served by Belay"), 2)
        self.assertEqual(job.stdout.count("all results are right"), 2)


main()
