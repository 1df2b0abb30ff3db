"""One job, started in each of the ways that clusters start them."""

import shutil

from support import BELAY, QUICK_PERF, Process, ToolTest, Word, main

SECRET = "a-secret-that-both-nodes-know"


class Launchers(ToolTest):
    def expect_one_job(self, ranks: int, processes: list[Process]) -> None:
        results = [self.expect(0, process) for process in processes]
        self.expect_checked_job(ranks, "".join(result.stdout for result in results))
        self.assertEqual([result.stderr for result in results], [""] * len(results))

    def node(self, index: int, port: int, **variables: Word) -> Process:
        flags = ["-n", "2", "--nodes", "2", f"--node-rank={index}", f"--root=127.0.0.1:{port}"]
        command: list[Word] = [BELAY, "run", "-q", "--no-prefix", *flags, BELAY, *QUICK_PERF]
        return self.start(*command, BELAY_HOST=f"node{index}", **variables)

    def test_two_nodes_share_the_users_secret_file(self) -> None:
        port = self.reserve_port()
        self.expect_one_job(4, [self.node(index, port) for index in (1, 0)])

    def test_two_nodes_without_a_common_home_share_a_variable(self) -> None:
        port = self.reserve_port()
        homes = [self.folder / "a", self.folder / "b"]
        for home in homes:
            home.mkdir()
        nodes = [self.node(i, port, BELAY_SECRET=SECRET, HOME=homes[i]) for i in (0, 1)]
        self.expect_one_job(4, nodes)

    def test_a_node_with_another_secret_is_told_so(self) -> None:
        port = self.reserve_port()
        self.node(0, port, BELAY_SECRET=SECRET)
        stranger = self.node(1, port, BELAY_SECRET=SECRET + "-not", BELAY_INIT_TIMEOUT="5s")
        self.assertIn("secret", self.expect(1, stranger).stderr.lower())

    def test_mpirun(self) -> None:
        self.require(shutil.which("mpirun"), "mpirun")
        job = self.call(
            *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "3"),
            BELAY,
            *QUICK_PERF,
            OMPI_MCA_oob_tcp_if_include="lo",
            OMPI_MCA_plm="isolated",
        )
        self.expect_checked_job(3, job.stdout)

    def test_the_variables_of_torchrun(self) -> None:
        common: dict[str, Word] = {
            "WORLD_SIZE": 3,
            "LOCAL_WORLD_SIZE": 3,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": self.reserve_port(),
        }
        ranks = [self.start(BELAY, *QUICK_PERF, RANK=r, LOCAL_RANK=r, **common) for r in range(3)]
        self.expect_one_job(3, ranks)

    def test_the_variables_of_srun(self) -> None:
        common: dict[str, Word] = {
            "SLURM_JOB_ID": self.reserve_port(),
            "SLURM_STEP_ID": 0,
            "SLURM_NTASKS": 3,
            "SLURM_STEP_NUM_TASKS": 3,
            "SLURM_STEP_NODELIST": "localhost",
            "SLURM_JOB_NODELIST": "localhost",
        }
        ranks = [self.start(BELAY, *QUICK_PERF, SLURM_PROCID=r, **common) for r in range(3)]
        self.expect_one_job(3, ranks)

    def test_belay_run_wins_over_the_launcher_that_started_it(self) -> None:
        job = self.start(
            *(str(BELAY), "run", "-q", "--no-prefix", "-n", "2", str(BELAY), *QUICK_PERF),
            SLURM_PROCID=5,
            SLURM_NTASKS=8,
            SLURM_STEP_NUM_TASKS=8,
        )
        self.expect_one_job(2, [job])


main()
