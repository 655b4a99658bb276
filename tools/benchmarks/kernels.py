"""Lists the kernels of a program that XLA has compiled for a GPU, by reading the program's text.

A kernel is taken to read each operand once, or the parts of it that it slices, and to write each result once. Caches
are ignored. So these are estimates, and a card will not reach the times that follow from them.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.cards import Card

_LAUNCH_SECONDS = 2e-6
_NOT_KERNELS = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "partition-id",
    "replica-id",
    "after-all",
}
_PARTIAL_READS = {"slice", "dynamic-slice", "gather"}
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_INSTRUCTION = re.compile(
    r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<type>.+?) (?P<opcode>[a-z][\w-]*)\((?P<operands>[^)]*)\)(?P<rest>.*)"
)


class Kernel(NamedTuple):
    source: str  # the JAX operation that it came from
    result: str
    launches: int
    bytes: float  # for each launch
    flops: float

    def seconds(self, card: Card) -> float:
        """Returns the time that all launches of this kernel would take at the card's peak rates."""
        return self.launches * max(self.bytes / card.bytes_per_second, self.flops / card.flops, _LAUNCH_SECONDS)


class _Instruction(NamedTuple):
    type: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def bytes(self) -> int:
        return sum(int(bits or 8) * math.prod(_numbers(sizes)) // 8 for bits, sizes in _ARRAY.findall(self.type))

    @property
    def shape(self) -> list[int]:
        """The shape of the instruction's first result."""
        return _numbers(_ARRAY.findall(self.type)[0][1])

    def attribute(self, pattern: str) -> str:
        return next(iter(re.findall(pattern, self.attributes)), "")


_Computation = dict[str, _Instruction]


def list_kernels(text: str) -> list[Kernel]:
    computations: dict[str, _Computation] = {}
    for entry, name, lines in re.findall(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)+)", text, re.MULTILINE):
        found = filter(None, map(_INSTRUCTION.match, lines.splitlines()))
        computations["ENTRY" if entry else name] = {
            m["name"]: _Instruction(m["type"], m["opcode"], re.findall(r"%([\w.-]+)", m["operands"]), m["rest"])
            for m in found
        }
    return list(_kernels(computations, "ENTRY", 1))


def totals(kernels: Sequence[Kernel], card: Card) -> dict[str, float]:
    return {
        "gb_moved": sum(kernel.launches * kernel.bytes for kernel in kernels) / 1e9,
        "kernels": sum(kernel.launches for kernel in kernels),
        "teraflop": sum(kernel.launches * kernel.flops for kernel in kernels) / 1e12,
        "roofline_ms": 1e3 * sum(kernel.seconds(card) for kernel in kernels),
    }


def _kernels(computations: dict[str, _Computation], name: str, launches: int) -> Iterator[Kernel]:
    body = computations[name]
    for step in body.values():
        if step.opcode == "while":
            turns = int(step.attribute(r'known_trip_count":\{"n":"(\d+)') or 1)
            yield from _kernels(computations, step.attribute(r"body=%([\w.-]+)"), launches * turns)
        elif step.opcode not in _NOT_KERNELS and not step.opcode.endswith("-done"):
            if step.opcode == "fusion":
                fused = computations[step.attribute(r"calls=%([\w.-]+)")]
                moved = step.bytes + sum(_read(fused, name) for name, x in fused.items() if x.opcode == "parameter")
                flops = sum(_flops(inner, fused) for inner in fused.values())
                # A loop writes its results in place, a part in each turn.
                if launches > 1 and any(inner.opcode == "dynamic-update-slice" for inner in fused.values()):
                    moved /= launches
            else:
                moved, flops = step.bytes + sum(body[name].bytes for name in step.operands), _flops(step, body)
                # A library call's last result is its workspace, which it need not touch.
                moved -= int(next(iter(re.findall(r", [su]8\[(\d+)\]\S*\)$", step.type)), 0)) if flops else 0
            yield Kernel(step.attribute(r'op_name="([^"]*)'), re.sub(r"\{.*?\}", "", step.type), launches, moved, flops)


def _read(fused: _Computation, name: str) -> float:
    """Returns how many bytes of the array `name` a fusion needs to read."""
    needed = 0.0
    for user_name, user in fused.items():
        if name in user.operands:
            if user.opcode == "bitcast":
                needed += _read(fused, user_name)
            else:
                needed += user.bytes if user.opcode in _PARTIAL_READS else math.inf
    return min(needed or math.inf, fused[name].bytes)


def _flops(step: _Instruction, body: _Computation) -> float:
    target = step.attribute(r'custom_call_target="([^"]*)')
    if step.opcode == "dot" or target.startswith("__cublas"):
        summed = _numbers(step.attribute(r'lhs_contracting_dim\w+"?[=:].([^}\]]*)'))
        return 2 * math.prod(step.shape) * math.prod(body[step.operands[0]].shape[axis] for axis in summed)
    if step.opcode != "convolution" and not target.startswith("__cudnn$conv"):
        return 0
    first, second = (body[name].shape for name in step.operands[:2])
    output, kernel = step.shape, second
    if target.endswith("BackwardInput"):
        output = first
    elif target.endswith("BackwardFilter"):
        output, kernel = second, step.shape
    products = math.prod(output) * math.prod(kernel) / kernel[step.attribute(r"dim_labels=\w+_(\w+)->").index("o")]
    # Later versions of XLA write a strided input gradient as a convolution over zeros, which cuDNN skips.
    return 2 * products / math.prod(_numbers(step.attribute(r"lhs_dilate=([\dx]+)")))


def _numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))
