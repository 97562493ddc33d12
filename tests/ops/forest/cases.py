"""Random calls of the forest ops, and their comparison with the reference in fp64."""

from dataclasses import dataclass

import torch

from neuroforest import ops, use_backend
from neuroforest.backends.checking.compare import NODE_AXES, errors
from neuroforest.backends.gates import gate_named

OPS = ("forest", "forest_from_logits", "oblivious_forest", "leaf_reach")
# Relative error against fp64, of the norm and of any element. test_accuracy.py also holds 16 bits to eager PyTorch's.
TOLERANCE = {torch.float64: 1e-12, torch.float32: 5e-6, torch.bfloat16: 2e-2, torch.float16: 2.5e-3}


@dataclass(frozen=True)
class Case:
    op: str = "forest"
    rows: int = 9
    features: int = 5
    trees: int = 3
    depth: int = 3
    outputs: int = 2
    heads: int = 0  # 0 for no head axis
    gate: str = "sigmoid"
    bias: bool = True
    weighted: bool = False
    per_tree: bool = False
    dtype: torch.dtype = torch.float32

    def inputs(self, device="cpu"):
        generator = torch.Generator().manual_seed(self.rows + self.trees)

        def normal(*shape):
            return torch.randn(shape, generator=generator, dtype=torch.float64)

        trees = (self.heads, self.trees) if self.heads and self.op == "forest" else (self.trees,)
        nodes = self.depth if self.op == "oblivious_forest" else 2**self.depth - 1
        spread = 0.4 if self.gate == "smoothstep" else 1.0  # its slope is zero outside [-0.5, 0.5]
        if self.op == "forest":
            tensors = {
                "x": normal(self.rows, self.features),
                "weight": normal(*trees, nodes, self.features) * spread / max(1, self.features) ** 0.5,
                "bias": normal(*trees, nodes) * spread / 2 if self.bias else None,
            }
            if gate_named(self.gate).hard or gate_named(self.gate).kinked:
                # Logits that every dtype holds exactly: rounding must not take a row across a step or a kink.
                tensors = {
                    "x": tensors["x"].round().clamp(-2, 2),
                    "weight": (tensors["weight"] * 8).round() / 8,
                    "bias": (tensors["bias"] * 8).round() / 8 if self.bias else None,
                }
        else:
            tensors = {"logits": normal(self.rows, self.trees, nodes) * spread}
        if self.op != "leaf_reach":
            tensors["leaves"] = normal(*trees, 2**self.depth, self.outputs)
            tensors["tree_weights"] = normal(self.rows, *trees) if self.weighted else None
        return {name: t if t is None else t.to(device, self.dtype) for name, t in tensors.items()}

    def __call__(self, inputs):
        options = {} if self.op == "leaf_reach" else {"per_tree": self.per_tree}
        return getattr(ops, self.op)(**inputs, gate=self.gate, **options)

    def results(self, inputs, wanted=None):
        """The output, and the gradients of the inputs named in `wanted`, by name."""
        inputs = {name: t if t is None else t.detach() for name, t in inputs.items()}
        leaves = {
            name: t.requires_grad_() for name, t in inputs.items() if t is not None and name in (wanted or inputs)
        }
        out = self(inputs)
        # Exact in every dtype, so that the reference gets the same one.
        grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).mul(16).round().div(16).to(out)
        return {"out": out.detach(), **dict(zip(leaves, torch.autograd.grad(out, list(leaves.values()), grad)))}

    def exact(self, inputs, wanted=None):
        with use_backend("reference"):
            return self.results({name: t if t is None else t.double() for name, t in inputs.items()}, wanted)

    def check(self, device, inputs=None, wanted=None):
        inputs = inputs or self.inputs(device)
        found, exact = self.results(inputs, wanted), self.exact(inputs, wanted)
        assert found.keys() == exact.keys()
        assert {tensor.dtype for tensor in found.values()} == {self.dtype}
        self.assert_near(found, exact)

    def assert_near(self, found, exact):
        """As a whole, and in every element."""
        for name, tensor in found.items():
            overall, worst = errors(tensor, exact[name], NODE_AXES.get((self.op, name)))
            assert overall <= TOLERANCE[self.dtype], f"{name} of {self}"
            assert worst <= TOLERANCE[self.dtype], f"an element of {name} of {self}"


def relative_error(found, exact):
    return errors(found, exact).overall
