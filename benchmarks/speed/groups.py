"""Measuring groups of cases at one thread count."""

import argparse
import functools
import json
import os
import re

import torch

from benchmarks.speed import (
    dense_cases,
    image_cases,
    loss_cases,
    shape_cases,
    sparse_cases,
    volume_cases,
)
from benchmarks.speed.measure import measure

GROUPS = {
    group.__name__: group
    for group in (
        sparse_cases.graphs,
        sparse_cases.grid,
        sparse_cases.tiny_graphs,
        sparse_cases.options,
        dense_cases.training,
        dense_cases.products,
        dense_cases.other_dense,
        loss_cases.losses,
        image_cases.images,
        image_cases.superpixels,
        image_cases.image_command,
        volume_cases.volumes,
        volume_cases.volume_command,
        shape_cases.clouds,
        shape_cases.meshes,
        shape_cases.plain_graphs,
        sparse_cases.growth,
    )
}
Results = dict[str, dict[str, dict[str, float]]]


def run(args: argparse.Namespace, threads: int) -> Results:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    torch.set_num_threads(threads)
    measure_peer = functools.cache(functools.partial(measure, warm_up=False))
    results: Results = {}
    for group in (name for name in args.groups if name in GROUPS):
        torch.manual_seed(0)
        for case in GROUPS[group](args):
            wanted = (name for name in case.peers if re.search(args.peers, name))
            peers = {name: measure_peer(case.peers[name]) for name in wanted}
            results[case.name] = {"ours": measure(case.ours), **peers}
            results[case.name]["ours"]["count"] = case.count or 0
            print(threads, case.name, json.dumps(results[case.name]), flush=True)
    return results
