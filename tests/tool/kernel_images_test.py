"""What the compiler has made of the kernels. It needs no GPU."""

import re
import struct
from collections.abc import Iterator

from support import BUILD, ToolTest, main

# A larger stack is reserved for every thread that the GPU can hold: 264 KiB a byte on an H100.
DEFAULT_STACK_BYTES = 1024
# An entry of .nv.info: the form, EIATTR_MIN_STACK_SIZE and the length; then a symbol and its bytes.
STACK_ENTRY = re.compile(rb"\x04\x12\x08\x00.{8}", re.DOTALL)


def text_at(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode()


def sections_of(elf: bytes) -> dict[str, bytes]:
    start, count, names = struct.unpack_from("<Q12xHH", elf, 40)
    headers = [struct.unpack_from("<I20xQQ", elf, start + 64 * index) for index in range(count)]
    return {text_at(elf, headers[names][1] + name): elf[at:][:size] for name, at, size in headers}


def stacks_in(image: bytes) -> Iterator[tuple[str, int]]:
    """Each kernel's name and bytes of stack, once for each architecture."""
    for start in re.finditer(rb"\x7fELF", image):
        sections = sections_of(image[start.start() :])
        for entry in STACK_ENTRY.findall(sections[".nv.info"]):
            symbol, size = struct.unpack("<4xII", entry)
            (name,) = struct.unpack_from("<I", sections[".symtab"], 24 * symbol)
            yield text_at(sections[".strtab"], name), size


class Images(ToolTest):
    def test_every_kernel_fits_the_default_stack(self) -> None:
        images = (BUILD / "src").glob("*.fatbin")
        stacks = [stack for image in images for stack in stacks_in(image.read_bytes())]
        self.assertLessEqual({"general", "flat_f32_sum", "put_works"}, dict(stacks).keys())
        self.assertEqual([(name, size) for name, size in stacks if size > DEFAULT_STACK_BYTES], [])


main()
