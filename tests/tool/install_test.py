"""The installed tree works after it has been moved, from C and from C++."""

import shlex
import shutil

from support import BUILD, QUICK_PERF, SOURCE, ToolTest, main

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(user CXX)
find_package(belay 0.1 REQUIRED)
add_executable(user user.cc)
target_compile_features(user PRIVATE cxx_std_20)
target_link_libraries(user PRIVATE belay::belay)
"""
CXX_PROGRAM = """
#include <belay.h>
int main()
{
    belay_comm *comm;
    belay_token token;
    belay_comm_create(nullptr, &comm, BELAY_OPTS(.timeout_ms = 60000), &token);
    return belay_wait(token, BELAY_FOREVER) != BELAY_OK || belay_comm_size(comm) != 1;
}
"""


class Install(ToolTest):
    def setUp(self) -> None:
        super().setUp()
        self.call("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        self.prefix = (self.folder / "first").rename(self.folder / "moved")
        self.belay = self.prefix / "bin" / "belay"
        self.library = self.prefix / "lib" / "libbelay.so"

    def test_the_tool_finds_the_installed_library(self) -> None:
        self.assertIn(f"libbelay.so.0 => {self.prefix}/", self.call("ldd", self.belay).stdout)
        job = self.call(self.belay, "run", "-n", 2, "--no-prefix", self.belay, *QUICK_PERF)
        self.expect_checked_job(2, job.stdout)

    def test_the_library_is_versioned_and_exports_only_its_api(self) -> None:
        version = self.call(self.belay, "--version").stdout.split()[1]
        self.assertEqual(self.library.resolve().name, f"libbelay.so.{version}")
        lines = self.call("nm", "-D", "--defined-only", self.library).stdout.splitlines()
        symbols = [line.split()[2].partition("@")[0] for line in lines if line.split()[1] != "A"]
        headers = "".join(path.read_text() for path in self.prefix.glob("include/**/*.h"))
        self.assertIn("belay_allreduce", symbols)
        strays = [s for s in symbols if not s.startswith("belay_") or f"{s}(" not in headers]
        self.assertEqual(strays, [])

    def test_the_library_needs_neither_cuda_nor_verbs_to_load(self) -> None:
        self.assertNotRegex(self.call("ldd", self.library).stdout, "libcuda|libibverbs")

    def test_pkg_config_builds_an_example(self) -> None:
        folder = self.prefix / "lib" / "pkgconfig"
        flags = self.call(
            "pkg-config", "--cflags", "--libs", "belay", PKG_CONFIG_PATH=folder
        ).stdout
        program = self.folder / "overlap"
        self.call("cc", SOURCE / "examples" / "overlap.c", "-o", program, *shlex.split(flags))
        job = self.call(self.belay, "run", "-n", 2, program, LD_LIBRARY_PATH=self.prefix / "lib")
        self.assertEqual(job.stdout.count("the sum is 3;"), 2)

    def test_cmake_builds_a_cxx_program(self) -> None:
        (self.folder / "CMakeLists.txt").write_text(CMAKE_PROJECT)
        (self.folder / "user.cc").write_text(CXX_PROGRAM)
        build = self.folder / "build"
        generator = ["-G", "Ninja"] if shutil.which("ninja") else []
        self.call(
            "cmake", *generator, "-S", self.folder, "-B", build, CMAKE_PREFIX_PATH=self.prefix
        )
        self.call("cmake", "--build", build)
        self.call(build / "user")


main()
