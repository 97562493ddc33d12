"""One record per gate. Ops and kernels know a gate by its number, which is its place here and in csrc/gates.h."""

from typing import NamedTuple

from neuroforest.backends.settings import check_choice


class Gate(NamedTuple):
    name: str
    hard: bool  # it goes left just where the logit is above 0, and its gradient is a surrogate's
    # Where layers start their logits. Narrow gates get less, or most rows would miss the slope.
    logit_deviation: float  # NeuralForest's, on standardised input
    widest_logit: float  # ObliviousForest's, of the farthest row
    kinked: bool = False  # its slope jumps, so rounding a logit can change a gradient


RECORDS = (
    Gate("sigmoid", hard=False, logit_deviation=2.0, widest_logit=1.0),
    Gate("smoothstep", hard=False, logit_deviation=0.33, widest_logit=0.25),
    Gate("entmoid15", hard=False, logit_deviation=1.4, widest_logit=1.0),
    Gate("hard", hard=True, logit_deviation=2.0, widest_logit=1.0),
    Gate("hard_softsign", hard=True, logit_deviation=2.0, widest_logit=1.0),
    Gate("sparsemoid", hard=False, logit_deviation=1.0, widest_logit=1.0, kinked=True),
)
GATES = tuple(gate.name for gate in RECORDS)
HARD_GATES = tuple(number for number, gate in enumerate(RECORDS) if gate.hard)


def gate_number(name: str) -> int:
    check_choice("gate", name, GATES)
    return GATES.index(name)


def gate_named(name: str) -> Gate:
    return RECORDS[gate_number(name)]


def gate_numbered(number: int) -> Gate:
    if not 0 <= number < len(RECORDS):
        raise ValueError(f"no gate has the number {number}")
    return RECORDS[number]
