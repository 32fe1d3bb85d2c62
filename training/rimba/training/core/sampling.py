"""Random numbers, and the rows that a tree is grown on."""

from typing import Any

from rimba.runtime.arrays import Array
from rimba.runtime.compiler import S, U, inline_kernel, kernel
from rimba.training.core.coding import Dataset


@inline_kernel
def below(state: Array, limit: int) -> int:
    """A random integer from 0 to `limit` - 1, by Steele, Lea and Flood's SplitMix64."""
    state[0] += U(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> U(30))) * U(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> U(27))) * U(0x94D049BB133111EB)
    return S(((bits >> U(32)) * U(limit)) >> U(32))


@kernel
def draw_samples(
    state: Array,
    rows: Array,
    data: Dataset,
    n_draws: int,
    replace: bool,
    draws: Array,
    samples: Array,
    out_of_bag: Array,
) -> int:
    """Draw from `rows` into `samples`, keeping their order, and return how many distinct rows came up.

    `draws` is zeros, one for each of `rows`. The bit of each drawn row is cleared in `out_of_bag`.
    """
    if replace:
        for _ in range(n_draws):
            draws[U(below(state, len(rows)))] += 1
    n_samples = 0
    for i in range(len(rows)):
        count = draws[i] if replace else S(below(state, len(rows) - i) < n_draws - n_samples)
        row = rows[i]
        sample: Any = samples[U(n_samples)]
        sample.row, sample.label = row, S(data.targets[row]) if data.n_classes else 0
        sample.weight = count * (data.weights[row] if len(data.weights) else 1.0)
        out_of_bag[row >> U(3)] &= ~(S(count > 0) << S(row & 7))
        n_samples += count > 0
    return n_samples
