"""belay info, --help and --version."""

import re

from support import BELAY, SOURCE, ToolTest, main


class Info(ToolTest):
    def test_it_has_every_section(self) -> None:
        text = self.call(BELAY, "info").stdout
        self.assertRegex(text, r"(?s)\nGPUs\n  \S.*\nNICs\n  \S.*\nTransports\n.*\nOptions\n")
        self.assertRegex(text, r"tcp +usable")

    def test_options_show_their_current_values(self) -> None:
        self.assertRegex(self.call(BELAY, "info").stdout, r"BELAY_PEER_TIMEOUT +10s\n")
        changed = self.call(BELAY, "info", BELAY_PEER_TIMEOUT="250ms").stdout
        self.assertRegex(changed, r"peer_timeout +BELAY_PEER_TIMEOUT +250ms\n")

    def test_the_secret_is_not_shown(self) -> None:
        result = self.call(BELAY, "info", "--verbose", BELAY_SECRET="correct-horse-battery-staple")
        self.assertIn("BELAY_SECRET", result.stdout)
        self.assertNotIn("horse", result.stdout + result.stderr)

    def test_a_bad_variable_is_named(self) -> None:
        result = self.expect(1, self.start(BELAY, "info", BELAY_PEER_TIMEOUT="soon"))
        self.assertRegex(result.stdout, "refused: .*BELAY_PEER_TIMEOUT")


class Help(ToolTest):
    def test_version(self) -> None:
        self.assertRegex(self.call(BELAY, "--version").stdout, r"^belay \d+\.\d+\.\d+\n$")

    def test_every_flag_in_the_help_is_in_the_manual(self) -> None:
        pages = {"status": "operating.md", "trace": "operating.md", "chaos": "chaos.md"}
        commands = re.findall(r"^  ([a-z]+) ", self.call(BELAY, "--help").stdout, re.MULTILINE)
        self.assertLessEqual({"run", "info", "perf"}, set(commands))
        for command in commands:
            text = self.call(BELAY, command, "--help").stdout
            self.assertIn(f"Usage: belay {command}", text)
            manual = (SOURCE / "docs" / pages.get(command, "tool.md")).read_text() + "--help"
            self.assertEqual([f for f in re.findall(r"--[\w-]+", text) if f not in manual], [])

    def test_what_is_no_command_is_refused(self) -> None:
        self.expect_refusal("Usage")
        self.expect_refusal('no command "fly"', "fly")
        self.expect_refusal('"more"', "info", "more")

    def test_output_that_cannot_be_written_is_an_error(self) -> None:
        self.expect(1, self.start("sh", "-c", '"$0" --version >/dev/full', BELAY))


main()
