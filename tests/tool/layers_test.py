"""scripts/layers passes this tree, and finds each way of breaking the layers in a small one."""

import sys

from support import SOURCE, ToolTest, main

PAGE = """
## Layers

| Folder | Job |
|---|---|
| `bench/` | |
| `tools/`, `src/nccl/` | |
| `include/` | |
| `src/high/` | |
| `src/low/` | |
"""
SOUND = {
    "docs/architecture.md": PAGE,
    "bench/b.h": '#include "t.h"\n#include "nccl/n.h"',
    "tools/t.h": "#include <api.h>\n#include <stdio.h>",
    "src/nccl/n.h": "",
    "include/api.h": "",
    "src/high/h.h": '#include "low/l.h"',
    "src/low/l.h": '#include <api.h>\n#include "low/l.h"',
    "tests/check.h": '#include "high/h.h"',
}


class Layers(ToolTest):
    def check(self, status: int, files: dict[str, str]) -> str:
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        checker = self.start(sys.executable, SOURCE / "scripts" / "layers", self.folder)
        return self.expect(status, checker).stderr

    def test_this_tree_and_a_sound_one_pass(self) -> None:
        self.call(sys.executable, SOURCE / "scripts" / "layers")
        self.check(0, SOUND)

    def test_each_fault_is_named(self) -> None:
        faults = {
            "include/inner.h": ('#include "low/l.h"', "only the public headers"),
            "src/low/angled.cu": (" #  include <high/h.h>", "src/high/ is not below src/low/"),
            "src/low/relative.c": ('#include "../high/h.h"', "src/high/ is not below src/low/"),
            "src/low/test.c": ('#include "check.h"', "in no layer"),
            "src/low/up.c": ('\n#include "high/h.h"', ":2: includes src/high/h.h"),
            "src/new/any.c": ("", "not in the table"),
            "tools/inner.c": ('#include "low/l.h"', "only the public headers"),
            "tools/sideways.c": ('#include "nccl/n.h"', "src/nccl/ is not below tools/"),
        }
        said = self.check(1, SOUND | {name: text for name, (text, _) in faults.items()})
        for line, (name, (_, words)) in zip(said.splitlines(), faults.items(), strict=True):
            self.assertTrue(line.startswith(name) and words in line, line)

    def test_a_table_that_is_gone_or_out_of_date_fails(self) -> None:
        stale = {"docs/architecture.md": PAGE + "| `src/gone/` | |\n"}
        self.assertIn("no folder src/gone/", self.check(1, SOUND | stale))
        self.assertIn("no table", self.check(1, {"docs/architecture.md": "# Architecture\n"}))


main()
