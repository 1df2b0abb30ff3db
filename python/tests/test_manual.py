"""The examples of docs/python.md print what their comments say."""

import re
import sys

from ranks import BELAY, SOURCE, PackageTest, has_gpu, main

PAGE = (SOURCE / "docs" / "python.md").read_text()
EXAMPLES = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


class Manual(PackageTest):
    def run_examples(self, examples: list[str]) -> None:
        self.assertTrue(examples)
        for example in examples:
            (wanted,) = re.findall(r"print\(.*  # (.*)", example)
            with self.subTest(wanted):
                job = self.call(BELAY, "run", "-n", 2, "--no-prefix", sys.executable, "-c", example)
                self.assertEqual(set(job.stdout.splitlines()), {wanted})

    def test_the_examples_on_the_host(self) -> None:
        self.require_module("numpy")
        self.run_examples([example for example in EXAMPLES if "cupy" not in example])

    def test_the_examples_on_a_gpu(self) -> None:
        if not has_gpu():
            self.skipTest("there is no GPU")
        self.require_module("cupy")
        self.run_examples([example for example in EXAMPLES if "cupy" in example])


main()
