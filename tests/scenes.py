"""Small labelled inputs. They need nothing from the package, so any release can run on them."""

import numpy as np
import torch
from scipy.spatial import ConvexHull, KDTree
from torch_geometric.data import Data


def cells(seed, channels=5, side=48):
    """Regions that show in the second channel. The others show other regions."""
    rng = np.random.default_rng(seed)
    places = np.indices((side, side)).transpose(1, 2, 0)
    maps = [KDTree(rng.uniform(0, side, (5, 2))).query(places)[1] for _ in range(channels)]
    image = np.dstack([rng.permutation(5)[ids] for ids in maps])
    return image + rng.normal(0, 0.1, image.shape), maps[1]


def peanut(seed, count=60):
    """Two uneven lobes with a waist, wound at random, and the lobe of each face."""
    rng = np.random.default_rng(seed)
    pos = rng.normal(size=(count, 3))
    pos /= np.linalg.norm(pos, axis=1, keepdims=True)
    face = ConvexHull(pos).simplices
    waist = rng.uniform(-0.3, 0.3)
    y = torch.tensor(pos[face, 0].mean(1) > waist).long()
    pos[:, 1:] *= 1 - 0.7 * np.exp(-((pos[:, :1] - waist) ** 2) / 0.08)
    return pos * [1.6, 1, 0.9], face, y


def cloud(seed, count=300, regions=6):
    """Points on six neighbours. Two channels show their regions, and two show other ones."""
    rng = np.random.default_rng(seed)
    pos = rng.random((count, 2))
    y, other = (KDTree(rng.random((regions, 2))).query(pos)[1] for _ in range(2))
    x = np.hstack([rng.normal(size=(regions, 2))[y], 3 * rng.normal(size=(regions, 2))[other]])
    x = torch.tensor(x + rng.normal(0, 0.05, x.shape)).float()
    edges = np.stack([np.arange(count).repeat(6), KDTree(pos).query(pos, 7)[1][:, 1:].ravel()])
    return Data(x, torch.tensor(edges), y=torch.tensor(y))
