"""Counting what one call of a compiled GPU program does, from the text of its optimised HLO."""

import dataclasses
import math
import re

import numpy as np

_LAUNCHING = re.compile(r"(fusion|copy)(-start)?|async-start|custom-call|sort|triangular-solve")
_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\(([^)]*)\)(.*)$", re.MULTILINE)
_UNKNOWN_TRIPS = 2
_SECTOR_BYTES = 32


@dataclasses.dataclass
class _Instruction:
    size: int
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def callees(self) -> list[str]:
        called = r"(?:calls|body|branch_computations|(?:true|false)_computation)=(\{.*?\}|%[\w.-]+)"
        return _names(" ".join(re.findall(called, self.attributes)))


class Module:
    """A compiled program."""

    def __init__(self, text: str) -> None:
        self.computations: dict[str, dict[str, _Instruction]] = {}
        for entry, name, body in re.findall(
            r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S
        ):
            self.computations[name] = {
                own: _Instruction(_size(shape), opcode, _names(operands), attributes)
                for own, shape, opcode, operands, attributes in _INSTRUCTION.findall(body)
            }
            if entry:
                self.entry = name

    def counts(self, name: str | None = None) -> np.ndarray:
        """Kernels, waits for the host and bytes moved. A branch is taken to go the cheaper way."""
        total, body = np.zeros(3), self.computations[name or self.entry]
        for each in body.values():
            if each.opcode == "conditional":
                total += min(map(self.counts, each.callees), key=lambda counts: counts[2])
                total[1] += 1
            elif each.opcode == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', each.attributes)
                total += int(known[1] if known else _UNKNOWN_TRIPS) * self.counts(each.callees[0])
                total[:2] += 0 if known else _UNKNOWN_TRIPS + 1
            elif _LAUNCHING.fullmatch(each.opcode):
                total += 1, 0, self._moved(each, body)
        return total

    def _moved(self, kernel: _Instruction, outside: dict[str, _Instruction]) -> int:
        if not kernel.callees:
            return kernel.size + sum(outside[name].size for name in kernel.operands)
        body = self.computations[kernel.callees[0]]
        root = next(reversed(body))
        if kernel.opcode == "async-start":
            return self._moved(body[root], body)
        inputs = [name for name, each in body.items() if each.opcode == "parameter"]
        return _stored(body, root) + sum(_loaded(body, name) for name in inputs)


def _loaded(body: dict[str, _Instruction], name: str) -> int:
    """How much of an array a fusion reads. What it updates in place is not read."""
    whole, needed = body[name].size, 0
    for user, each in ((user, each) for user, each in body.items() if name in each.operands):
        role = each.opcode if each.operands[0] == name else "operand"
        shares = dict.fromkeys(("slice", "dynamic-slice", "gather"), each.size)
        shares |= {"dynamic-update-slice": 0, "scatter": 0}
        needed += _loaded(body, user) if role == "bitcast" else shares.get(role, whole)
    return min(whole, needed)


def _stored(body: dict[str, _Instruction], name: str) -> int:
    match each := body[name]:
        case _Instruction(opcode="tuple" | "bitcast"):
            return sum(_stored(body, operand) for operand in each.operands)
        case _Instruction(opcode="dynamic-update-slice"):
            return body[each.operands[1]].size
        case _Instruction(opcode="scatter"):
            return 2 * min(each.size, body[each.operands[-1]].size // 4 * _SECTOR_BYTES)
    return each.size


def _names(text: str) -> list[str]:
    return re.findall(r"%([\w.-]+)", text)


def _size(shape: str) -> int:
    arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides)))
        for bits, sides in arrays
    )
