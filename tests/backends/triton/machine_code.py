"""Finds, in Hopper's machine code, the matrix products whose descriptors ptxas miscompiled.

A wgmma finds an operand through a descriptor in two uniform registers. Compiled code starts the pair as (address, 0)
and adds a constant that holds the layout. ptxas 12.8 can drop that start, and add to whatever the pair held.
"""

import re
import subprocess
import tempfile

INSTRUCTION = re.compile(r"\*/\s+(?:@!?U?P\d\s+)?([A-Z][\w.]*)\s+([^;]*);")


def disassemble(cubin):
    from triton import knobs

    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([knobs.nvidia.nvdisasm.path, "-c", "-ndf", file.name], text=True)


def _registers(operand, width):
    found = re.fullmatch(r"[-~]?UR(\d+)", operand)
    return set(range(int(found[1]), int(found[1]) + width)) if found else set()


def _is_layout(operand):
    """A descriptor's upper half has a swizzle in its top two bits, a stride in its lowest 14, and nothing between."""
    word = int(operand, 16) % 2**32 if re.fullmatch(r"-?0x\w+", operand) else 0
    return word >> 30 and word & 0x3FFF and not word & 0x3FFFC000


def miscompiled_products(listing):
    """The wgmma instructions whose descriptors come from registers that were unwritten, or held something else."""
    sound, zero, faulty = set(), set(), []
    for opcode, text in INSTRUCTION.findall(listing):
        operands = [operand.strip() for operand in text.split(",")]
        if opcode.startswith("HGMMA"):
            first, both_in_memory = int(re.search(r"gdesc\[UR(\d+)\]", text)[1]), operands[1].startswith("gdesc")
            if not sound >= set(range(first if both_in_memory else first + 2, first + 4)):
                faulty.append(f"{opcode} {text.strip()}")
            continue
        if opcode.startswith("R2UR"):
            operands = operands[-2:]  # a predicate may come first
        width = 2 if ".64" in opcode else 1
        written = _registers(operands[0], 2 if ".WIDE" in opcode else width)
        read = set().union(*(_registers(operand, width) for operand in operands[1:]))
        starts_descriptor = opcode == "UIADD3.X" and any(map(_is_layout, operands))
        sound = sound | written if read <= (zero if starts_descriptor else sound) else sound - written
        is_zero = opcode.startswith("UMOV") and (operands[1] == "URZ" or (read and read <= zero))
        zero = zero | written if is_zero else zero - written
    return faulty
