"""The gates' names. Kernels know a gate by its place here, which is its place in csrc/gates.h too."""

GATES = ("sigmoid", "smoothstep", "entmoid15", "hard", "hard_softsign")
SIGMOID, SMOOTHSTEP, ENTMOID15, HARD, HARD_SOFTSIGN = range(len(GATES))
HARD_GATES = (HARD, HARD_SOFTSIGN)
