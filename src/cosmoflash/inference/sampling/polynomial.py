"""The monomials of a few inputs, for least-squares fits that JAX then evaluates."""

import math
from itertools import combinations_with_replacement

import numpy as np

from cosmoflash.core.portable import Array, Namespace

_REACH = 10.0


def term_count(inputs: int, degree: int) -> int:
    """Return how many monomials there are up to a total degree."""
    return math.comb(inputs + degree, degree)


def levelled(xp: Namespace, whitened: Array) -> Array:
    """Return inputs that level off towards ten standard deviations, so that a polynomial of them stays bounded."""
    return whitened / xp.sqrt(1 + (whitened / _REACH) ** 2)


def monomials(xp: Namespace, inputs: Array, degree: int) -> Array:
    """Return every monomial of the last axis up to a total degree, with the constant first.

    One product with a constant picks all the factors, because XLA is slow to differentiate a gather.
    """
    size = inputs.shape[-1] + 1
    picks = np.eye(size)[:, np.array(list(combinations_with_replacement(range(size), degree))).T].reshape(size, -1)
    return math.prod(xp.library.split(xp.matmul(inputs, picks[1:]) + picks[0], degree, axis=-1))
