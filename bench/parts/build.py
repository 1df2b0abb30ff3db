"""What the build costs."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .launch import SOURCE, Failed, Options
from .tables import verdict


def build(_options: Options) -> None:
    """a clean default build on 2 cores, and the size of its library (minutes)"""
    cores = sorted(os.sched_getaffinity(0))[:2]
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), "cmake"]
    generator = ["-G", "Ninja"] if shutil.which("ninja") else []
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        for step in (["-S", str(SOURCE), "-B", folder, *generator], ["--build", folder, "-j2"]):
            done = subprocess.run(pinned + step, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                print(done.stdout, done.stderr, file=sys.stderr)
                raise Failed
        seconds = time.monotonic() - start
        megabytes = Path(folder, "lib", "libbelay.so").stat().st_size / 1e6
        has_cuda = "BELAY_HAS_CUDA=1" in Path(folder, "compile_commands.json").read_text()
    print(f"\n{'A clean build, ' + ('with' if has_cuda else 'WITHOUT') + ' CUDA':47}  target")
    print(f"{f'with tests, on {len(cores)} cores, s':38}{seconds:9.1f}{verdict(seconds, 300)}")
    print(f"{'libbelay.so, with debug data, MB':38}{megabytes:9.1f}{verdict(megabytes, 20)}")
