import pytest
import torch

from neuroforest.backends.cpu.grower import GrowthRules, grow_round

ROWS, FORESTS, BINS = 300, 3, 20
EXACT = GrowthRules(3, 5, 256, row_share=1, rate=0.5, penalty=1, least_hessian=3, jitter=0)


def problem(outputs):
    random = torch.Generator().manual_seed(0)
    bins = torch.randint(BINS, (FORESTS, 5, ROWS), generator=random, dtype=torch.uint8)
    weights = torch.randint(3, (FORESTS, ROWS), generator=random).float()
    gradient = torch.randn(FORESTS, ROWS, outputs, generator=random)
    return bins, weights, gradient, torch.rand(gradient.shape, generator=random) + 0.1


def grown(bins, weights, gradient, hessian, rules):
    raw, counts = torch.zeros_like(gradient), torch.full((5,), BINS, dtype=torch.int32)
    derivatives = gradient, hessian
    return grow_round(bins, counts, weights, derivatives, derivatives, torch.arange(FORESTS), raw, rules), raw


def by_search(bins, gradient, hessian, inside, depth):
    """Each row's value in the greedy tree. The derivatives are weighted."""

    def gain(rows):
        return (gradient[rows].sum(0).square() / (hessian[rows].sum(0) + EXACT.penalty)).sum()

    sides = [(inside & (column <= last), inside & (column > last)) for column in bins for last in range(BINS)]
    sides = [pair for pair in sides if depth and min(hessian[rows].sum() for rows in pair) >= EXACT.least_hessian]
    best = max(sides, key=lambda pair: sum(map(gain, pair)), default=None)
    if best is None or sum(map(gain, best)) <= gain(inside):
        return inside[:, None] * -EXACT.rate * gradient[inside].sum(0) / (hessian[inside].sum(0) + EXACT.penalty)
    return sum(by_search(bins, gradient, hessian, rows, depth - 1) for rows in best)


@pytest.mark.parametrize("outputs", [1, 3, 8])
def test_the_tree_is_the_one_that_a_full_search_finds(outputs):
    bins, weights, gradient, hessian = problem(outputs)
    _, raw = grown(bins, weights, gradient, hessian, EXACT)
    own, used = weights[-1, :, None], weights[-1] > 0
    expected = by_search(bins[-1], gradient[-1] * own, hessian[-1] * own, used, EXACT.depth)
    torch.testing.assert_close(raw[-1, used], expected[used])


def test_every_row_gets_the_leaf_that_the_splits_lead_to_whatever_the_threads():
    bins, *rest = problem(2)
    bins = bins[:1]
    rules, threads = (
        EXACT._replace(depth=5, features_per_split=2, candidates=4, row_share=0.5, jitter=2),
        torch.get_num_threads(),
    )
    try:
        runs = [(torch.set_num_threads(count), grown(bins, *rest, rules))[1] for count in (1, 3)]
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*runs, rtol=0, atol=0)
    trees, raw = runs[0]
    assert trees.sizes.min() > 5
    for splits, leaves, values in zip(trees.splits.tolist(), trees.leaves, raw):
        reached = []
        for row in bins[0].T.tolist():
            node = 0
            while node >= 0:
                feature, last_left_bin, *children = splits[node]
                node = children[row[feature] > last_left_bin]
            reached.append(~node)
        assert values.equal(leaves[reached])


def test_a_tensor_of_the_wrong_size_is_refused():
    bins, weights, gradient, hessian = problem(1)
    with pytest.raises(ValueError, match=r"expected torch\.float32 \[3, 300\]"):
        grown(bins, weights[:, 1:], gradient, hessian, EXACT)
