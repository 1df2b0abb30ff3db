"""The examples in the README and the docs work. Those in Python are left to python/tests.

A whole program is run as it is. A fragment needs a frame: see frames/frame.h.
"""

import os
import re
import shlex
from pathlib import Path

from support import BELAY, BUILD, SOURCE, ToolTest, Word, has_gpu, main

PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]
FRAMES = Path(__file__).with_name("frames")
RANKS = 5
LINK = [f"-I{SOURCE}/include", f"-L{BUILD}/lib", "-lbelay"]
# What the examples print, at each rank, if their frames do not check it.
OUTPUT = {"README": rf"rank \d: {RANKS}", "networks": "shm to shm: lost 0 times"}


def examples(language: str) -> list[tuple[str, str]]:
    """Each with the name of its page."""
    fenced = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [(page.stem, code) for page in PAGES for code in fenced.findall(page.read_text())]


def command_lines() -> list[str]:
    """Those that are indented, and those in fences."""
    text = "\n".join(page.read_text() for page in PAGES)
    indented = re.findall(r"^    (?:\w+\$ )?(\S.*)", text.replace("\\\n", ""), re.MULTILINE)
    fenced = [line for _, code in examples("sh") for line in code.splitlines()]
    # One in square brackets is a synopsis.
    return [line for line in indented + fenced if "[" not in line]


class Code(ToolTest):
    def source_of(self, page: str, code: str, suffix: str) -> Path:
        is_whole = "int main(" in code
        example = self.folder / (f"whole{suffix}" if is_whole else "example")
        example.write_text(code)
        return example if is_whole else FRAMES / f"{page}{suffix}"

    def run_program(self, page: str, **variables: Word) -> None:
        words = ("run", "-n", RANKS, "--no-prefix", self.folder / "program")
        output = self.call(BELAY, *words, LD_LIBRARY_PATH=BUILD / "lib", **variables).stdout
        if page in OUTPUT:
            self.assertRegex(output, rf"\A({OUTPUT[page]}\n){{{RANKS}}}\Z")

    def test_c(self) -> None:
        self.assertTrue(examples("c"))
        flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{self.folder}"]
        for page, code in examples("c"):
            with self.subTest(page):
                source = self.source_of(page, code, ".c")
                self.call("cc", *flags, source, "-o", self.folder / "program", *LINK)
                self.run_program(page)

    def test_cuda_compiles_and_runs_if_there_is_a_gpu(self) -> None:
        if not (nvcc := os.environ.get("TEST_NVCC")):
            self.skipTest("built without CUDA")
        self.assertTrue(examples("cuda"))
        flags = ["-arch=native"] if has_gpu() else ["-arch=sm_80", "-ptx"]
        flags += ["-Werror=all-warnings", f"-I{self.folder}"]
        for page, code in examples("cuda"):
            with self.subTest(page):
                source = self.source_of(page, code, ".cu")
                self.call(nvcc, *flags, source, "-o", self.folder / "program", *LINK)
                if "-ptx" not in flags:
                    self.run_program(page, BELAY_DEVICE=0)

    def test_no_example_is_in_a_language_or_page_that_nothing_runs(self) -> None:
        text = "\n".join(page.read_text() for page in PAGES)
        known = {"c", "cuda", "python", "sh", "json", "text"}
        self.assertLessEqual(set(re.findall(r"^ *```(\S+)", text, re.MULTILINE)), known)
        self.assertEqual({page for page, _ in examples("python")}, {"python", "pytorch"})


class Commands(ToolTest):
    """They need hosts, GPUs or the reader's program, so they are checked and not run."""

    def test_the_tool_takes_their_flags(self) -> None:
        calls = {
            call
            for line in command_lines()
            for call in re.findall(r"(?:^| )belay ([a-z]+\b.*?)(?= -- | +[#>|]|$)", line)
        }
        self.assertGreater(len(calls), 10)
        for command, *words in map(shlex.split, sorted(calls)):
            with self.subTest(command=command, words=words):
                # Flags are read in order, so a bad one is refused before this one is seen.
                last = "--dry-run" if command == "chaos" else "--help"
                self.call(BELAY, command, *words, last)

    def test_the_files_that_they_name_exist(self) -> None:
        text = "\n".join(command_lines())
        names = re.findall(r"(?<![\w/])(?:scripts|examples|bench|tests)/[\w./-]+", text)
        self.assertTrue(names)
        self.assertEqual([name for name in names if not (SOURCE / name).exists()], [])


main()
