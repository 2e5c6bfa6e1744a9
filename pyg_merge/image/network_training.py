"""The first stage of training: the network learns boundaries and embeddings from crops."""

import copy
import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..segment.training import rate_factor
from .boxes import shape_of
from .crops import Batch, Example, close_gaps, find_sights, random_batch
from .muon import Muon
from .network import STRIDE, Outputs, PixelNetwork
from .samples import Sample

_PIXELS = 102_400  # in a step
_OBJECT_SIDE, _SIDE, _WIDE_SIDE = 112, 160, 224
_EPOCHS = 23
_STEP_LIMITS = (1_000, 12_000)
_POOL = 64  # the slices of volumes that are held at a time
_MUON_RATE = 0.02
_ADAM_RATE = 3e-3
_BOUNDARY_WEIGHT = 4.0
_TOUCHING_WEIGHT = 3.0
_CENTRE_WEIGHT = 6.0


def default_steps(samples: list[Sample], objects: bool) -> int:
    """To see each pixel about `_EPOCHS` times, within `_STEP_LIMITS`. Objects take longer."""
    pixels = sum(math.prod(shape_of(box)) for sample in samples for box in sample.slices())
    steps = np.clip(round(_EPOCHS * pixels / _PIXELS, -2), *_STEP_LIMITS)
    return int(min(2.5 * steps, 16_000) if objects else steps)


def crop_side(examples: list[Example], widest: int = _SIDE) -> int:
    longest = int(max(example.size.max() for example in examples))
    return min(max(longest + -longest % STRIDE, 2 * STRIDE), widest)


def _cross_entropy(logit: Tensor, votes: Tensor, apart_weight: float = 1.0) -> Tensor:
    apart, known = votes.unbind(1)
    weight = known + (apart_weight - 1) * apart
    loss = weight * F.softplus(logit) - apart_weight * apart * logit
    return loss.sum() / known.sum().clamp(min=1)


def _loss(fields: Outputs, batch: Batch) -> Tensor:
    cells = fields.embedding.flatten(2).permute(2, 0, 1).contiguous()
    one, other = (cells.index_select(0, ends) for ends in batch.pairs)
    distance = (one - other).abs().mean(2).T
    boundary, objects = batch.boundary, fields.boundary.new_zeros(())
    if fields.objects is not None:
        logit, way = fields.objects.tensor_split([1], dim=1)
        error = F.smooth_l1_loss(way, batch.centres[:, :2], reduction="none", beta=0.1)
        objects = (
            _cross_entropy(logit, batch.foreground)
            + _CENTRE_WEIGHT * (error * batch.centres[:, 2:]).mean()
        )
        # Only boundaries between two objects are ever asked about.
        inside = batch.foreground[:, :1]
        between = torch.cat([inside * inside.roll(1, dim) for dim in (-1, -2)], dim=2)
        boundary = boundary + _TOUCHING_WEIGHT * between * boundary[:, :1]
    return (
        2 * objects
        + 2 * _cross_entropy(fields.boundary, boundary, _BOUNDARY_WEIGHT)
        + _cross_entropy(fields.wide, batch.wide)
        + 0.5 * _cross_entropy(4 * distance - 3, batch.apart)
    )


@torch.no_grad()
def _fill_gaps(batch: Batch, teacher: PixelNetwork) -> Batch:
    """Where nobody labelled, take the teacher's predictions as weak targets.

    Strokes inside regions show no boundaries, and on them alone the network would unlearn all.
    """
    fields = teacher(batch.image)
    logits = (fields.boundary - math.log(_BOUNDARY_WEIGHT), fields.wide)
    boundary, wide = (
        votes + 0.25 * (votes[:, 1:] == 0) * torch.stack([p := z.sigmoid(), torch.ones_like(p)], 1)
        for votes, z in zip((batch.boundary, batch.wide), logits, strict=True)
    )
    return batch._replace(boundary=boundary, wide=wide)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if hasattr(torch.cpu, "get_capabilities"):
        return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # in older releases


def train_network(
    network: PixelNetwork,
    samples: list[Sample],
    steps: int,
    rng: np.random.Generator,
    objects: bool,
    gentle: bool = False,
) -> Iterator[float]:
    """Train for `steps` steps, pausing after each. If `gentle`, keep most of what it knows."""
    device = network.color_basis.device
    places = [(sample, box) for sample in samples for box in sample.slices()]
    if not places:
        raise ValueError("the labels cover no area in any slice")
    volumes = len(places[0][1]) == 3
    places = [places[k] for k in rng.permutation(len(places))] if volumes else places
    held = min(len(places), _POOL) if volumes else len(places)

    @lru_cache(2 * held)
    def ready(index: int) -> Example:
        one = Sample.example(*places[index])
        one = one._replace(regions=close_gaps(one.regions))
        return one._replace(sights=find_sights(one.regions[0])) if objects else one

    examples = [ready(index) for index in range(held)]
    chances = np.array(
        [1 if x.sights is None or volumes else (len(x.sights) + 5) ** 0.5 for x in examples]
    )
    # Regions need the widest view that the images can fill in many ways, and objects many views.
    roomy = np.median([example.size.min() for example in examples]) > 1.4 * _WIDE_SIDE
    widest = _OBJECT_SIDE if objects else _WIDE_SIDE if roomy else _SIDE
    side, count = crop_side(examples, widest), round(_PIXELS / widest**2)
    labelled = np.mean([(example.regions.max(0) >= 0).mean() for example in examples])
    teacher = copy.deepcopy(network).eval() if labelled < 0.95 else None

    hidden = (network.down, network.narrow, network.up, network.adapters)
    muon = Muon(p for part in hidden for p in part.parameters() if p.dim() == 4)
    others = [p for p in network.parameters() if p.requires_grad and p not in muon.momenta]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.99), foreach=True)
    for step in range(steps):
        picks = rng.choice(held, count, p=chances / chances.sum()) + step * volumes
        drawn = [ready(k % len(places)) for k in picks.tolist()]
        batch = Batch(*(part.to(device) for part in random_batch(drawn, side, rng, objects)))
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            batch = batch if teacher is None else _fill_gaps(batch, teacher)
            fields = network.train(not gentle)(batch.image, objects)
        (loss := _loss(fields, batch)).backward()
        factor = rate_factor(step, steps) * (0.05 if gentle else 1)
        muon.step(_MUON_RATE * factor)
        adam.param_groups[0]["lr"] = _ADAM_RATE * factor
        adam.step()
        adam.zero_grad()
        yield loss.item()
