"""Edge lists on which finding components is hard in different ways."""

import torch

from tests.support import path


def shuffled_path(n, device):
    return torch.randperm(n, device=device)[path(n, device)]


def ruler_path(n, device):
    """A path whose edges are listed so that trees only ever join in twos."""
    pairs = path(n, device)
    return pairs[:, (pairs[1] & -pairs[1]).argsort(stable=True)]


def star(n, device):
    leaves = path(n, device)[0]
    return torch.stack([leaves, torch.full_like(leaves, n - 1)])


def tangle(n, device):
    """Random edges, with cycles, repeats and self loops."""
    return torch.randint(max(n, 1), (2, n), device=device)


GRAPHS = [path, shuffled_path, ruler_path, star, tangle]
