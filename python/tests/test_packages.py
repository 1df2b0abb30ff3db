"""Each package, installed outside the checkout, runs an allreduce."""

import re
import shutil
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from ranks import BUILD, SOURCE, PackageTest, main
from support import QUICK_PERF

BUILD_PATIENCE = 800  # seconds

# It needs no NumPy, and says where its code comes from.
ALLREDUCE = """
import array, belay_ccl
with belay_ccl.Communicator() as comm:
    values = array.array("f", [comm.rank + 1])
    comm.allreduce(values).wait()
print(values[0], belay_ccl.__file__, belay_ccl.library_dir(), belay_ccl.include_dir())
"""
NCCL_VERSION = """
import ctypes
ctypes.CDLL(None).ncclGetVersion(ctypes.byref(version := ctypes.c_int()))
print(version.value, open("/proc/self/maps").read())
"""


class Packages(PackageTest):
    def setUp(self) -> None:
        super().setUp()
        del self.environment["PYTHONPATH"], self.environment["LD_LIBRARY_PATH"]
        self.environment |= {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def expect_allreduce(self, place: Path, belay: Path, python: Path, **variables: Path) -> None:
        job = self.call(belay, "run", "-n", 2, "--no-prefix", python, "-c", ALLREDUCE, **variables)
        self.assertEqual(len(job.stdout.splitlines()), 2)
        for line in job.stdout.splitlines():
            total, *paths = line.split()
            self.assertEqual(total, "3.0")
            self.assertEqual([path for path in paths if not Path(path).is_relative_to(place)], [])
        job = self.call(belay, "run", "-n", 2, "--no-prefix", belay, *QUICK_PERF, **variables)
        self.expect_checked_job(2, job.stdout)
        job = self.call(belay, "run", "-n", 1, "--nccl", python, "-c", NCCL_VERSION, **variables)
        self.assertRegex(job.stdout, rf"(?s)228\d\d .* {place}\S*/lib/belay/nccl/libnccl\.so\.2")

    def expect_the_installed_tree(self, prefix: Path) -> None:
        """It has the files that `cmake --install` lays down, less links and CMake's own."""
        model = Path(tempfile.mkdtemp(dir=self.folder))
        self.call("cmake", "--install", BUILD, "--prefix", model)
        for path in model.rglob("*"):
            name = re.sub(r"(\.so\.\d+)[.\d]*$", r"\1", str(path.relative_to(model)))
            if not path.is_symlink() and "belay-config-" not in name:
                self.assertTrue((prefix / name).exists(), name)
        drop_in = prefix / "lib" / "belay" / "nccl" / "libnccl.so.2"
        self.assertIn(f"libbelay.so.0 => {prefix}/", self.call("ldd", drop_in).stdout)

    def commit_a_copy(self) -> str:
        """So that changes which are not committed are tested too."""
        copy = self.folder / "source"
        shutil.copytree(SOURCE, copy, ignore=self.leave_out)
        git = ("git", "-C", str(copy), "-c", "user.name=test", "-c", "user.email=test@localhost")
        self.call(*git, "init")
        self.call(*git, "add", "--all")
        self.call(*git, "commit", "--message", "A copy")
        return f"git+file://{copy}@{self.call(*git, 'rev-parse', 'HEAD').stdout.strip()}"

    @staticmethod
    def leave_out(folder: str, names: list[str]) -> list[str]:
        is_top = Path(folder) == SOURCE
        return [
            name
            for name in names
            if (is_top and name.startswith((".", "build"))) or Path(folder, name) == BUILD
        ]

    def pip_install_from_git(self, prefix: Path) -> Path:
        """Returns the wheel that pip built on the way."""
        image = BUILD / "src" / "kernels.fatbin"
        cuda = f"BELAY_KERNEL_IMAGES={image.parent}" if image.exists() else "BELAY_CUDA=OFF"
        pip = self.start(
            *(sys.executable, "-m", "pip", "install", "--prefix", prefix, "--ignore-installed"),
            *("--no-build-isolation", "--check-build-dependencies", self.commit_a_copy()),
            CMAKE_ARGS=f"-D{cuda}",
            PIP_CACHE_DIR=self.folder / "cache",
            PIP_NO_CACHE_DIR="",
        )
        pip.child.wait(BUILD_PATIENCE)
        self.expect(0, pip)
        (wheel,) = (self.folder / "cache").rglob("*.whl")
        return wheel

    def test_pip_installs_from_git_and_from_the_wheel(self) -> None:
        self.require_module("scikit_build_core")
        prefix = self.folder / "from-git"
        wheel = self.pip_install_from_git(prefix)
        shutil.rmtree(self.folder / "source")
        (package,) = prefix.rglob("belay_ccl")
        (command,) = set(prefix.rglob("bin/belay")) - {package / "bin" / "belay"}
        self.expect_allreduce(prefix, command, Path(sys.executable), PYTHONPATH=package.parent)

        version = self.call(BUILD / "bin" / "belay", "--version").stdout.split()[1]
        platform = sysconfig.get_platform().replace("-", "_")
        self.assertEqual(wheel.name, f"belay_ccl-{version}-py3-none-{platform}.whl")
        with zipfile.ZipFile(wheel) as contents:
            for name in ("py.typed", "torch/__init__.py"):
                self.assertIn(f"belay_ccl/{name}", contents.namelist())

        venv = self.folder / "venv"
        python = venv / "bin" / "python"
        self.call(sys.executable, "-m", "venv", "--without-pip", venv)
        self.call(sys.executable, "-m", "pip", "--python", python, "install", wheel)
        self.expect_allreduce(venv, venv / "bin" / "belay", python)
        (package,) = venv.glob("lib/*/site-packages/belay_ccl")
        self.expect_the_installed_tree(package)

        program = self.folder / "overlap"
        flags = (f"-I{package}/include", f"-L{package}/lib", "-lbelay", f"-Wl,-rpath,{package}/lib")
        self.call("cc", SOURCE / "examples" / "overlap.c", "-o", program, *flags)
        self.assertIn("the sum is 1;", self.call(program).stdout)

    def test_the_deb_works_and_names_what_it_needs(self) -> None:
        self.require(shutil.which("dpkg-shlibdeps"), "dpkg-dev")
        self.call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", self.folder / "cpack")
        (deb,) = (self.folder / "cpack").glob("belay-ccl_*.deb")
        self.call("dpkg-deb", "--extract", deb, self.folder / "root")
        usr = self.folder / "root" / "usr"
        self.expect_the_installed_tree(usr)
        self.expect_allreduce(
            usr,
            usr / "bin" / "belay",
            Path(sys.executable),
            PYTHONPATH=usr / "lib" / "python3" / "dist-packages",
            LD_LIBRARY_PATH=usr / "lib",
        )

        depends = self.call("dpkg-deb", "--field", deb, "Depends").stdout.strip()
        for needed in ("libc6", "libevent-core", "libssl"):
            self.assertIn(needed, depends)
        self.assertNotRegex(depends, "cuda|nvidia|verbs|nccl")
        self.call("dpkg-checkbuilddeps", "-I", "-d", depends, "/dev/null")
        self.assertIn("ldconfig", self.call("dpkg-deb", "--info", deb, "postinst").stdout)


main()
