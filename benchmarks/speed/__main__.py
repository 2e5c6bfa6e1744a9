"""Time every public entry point beside its best peer, at one and two threads, with peak memory.

    pip install ".[benchmarks]"
    python -m benchmarks.speed --data FOLDER  # with TU, BSDS500, Points and PrincetonMeshSeg in it

Each thread count runs in its own process, held to that many cores. Input checks are in the time.
`benchmarks/points/peers.py` says how to install the peers on clouds.
"""

import argparse
import json
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed import commands, limits
from benchmarks.speed.groups import GROUPS, Results, run


def table(runs: list[Results]) -> list[str]:
    lines = [
        "| Work | Peer | Times faster, by threads | MiB, ours / peer | Our ns per item |",
        "|---|---|---|---|---|",
    ]
    for rows in zip(*(results.items() for results in runs), strict=True):
        name, first = rows[0]
        times = [[result["seconds"] for result in row.values()] for _, row in rows]
        count = first["ours"]["count"]
        rates = " / ".join(f"{own[0] / count * 1e9:,.0f}" for own in times if count)
        for k, peer in list(enumerate(first))[1:] or [(0, "")]:
            faster = " / ".join(f"{own[k] / own[0]:.1f}" for own in times if peer)
            memory = " / ".join(f"{first[who]['MiB']:.0f}" for who in ("ours", peer) if who)
            lines.append(f"| {name} | {peer} | {faster} | {memory} | {rates} |")
            name = rates = ""
    return lines


def plot(runs: list[Results], threads: list[int], file: Path) -> None:
    """Time against the size of the grid, in units of our time on the smallest."""
    curves: dict[str, dict[int, float]] = {}
    for count, results in zip(threads, runs, strict=True):
        for name, row in results.items():
            if match := re.fullmatch(r"Growth, (\d+)² grid", name):
                for who, result in row.items():
                    if who == "ours" or (count == threads[0] and "Edge" in who):
                        label = (
                            f"MergePooling to convergence, threads={count}"
                            if who == "ours"
                            else who
                        )
                        curves.setdefault(label, {})[int(match[1]) ** 2] = result["seconds"]
    figure = Figure((6, 4), layout="constrained")
    axes, unit = figure.subplots(), min(min(curve.values()) for curve in curves.values())
    for label, curve in curves.items():
        axes.loglog(sorted(curve), [curve[n] / unit for n in sorted(curve)], "o-", label=label)
    axes.set(xlabel="Nodes", ylabel="Time, relative to the shortest")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--groups", nargs="+", default=[*GROUPS, "start_up"], choices=[*GROUPS, "start_up"]
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--dense-side", type=int, default=16)
    parser.add_argument("--peers", default="", help="only those that match this pattern")
    parser.add_argument("--release", default="3c0d337", help="the commit to compare with")
    parser.add_argument("--out", type=Path, default=Path("results/speed"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    runs = []
    for threads in args.threads:  # a forked process could not use torch's own threads
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs.append(process.submit(run, args, threads).result())
    (args.out / "results.json").write_text(json.dumps(runs, indent=1))
    print("\n".join(table(runs)), flush=True)
    if "growth" in args.groups:
        plot(runs, args.threads, args.out / "growth.png")
    if "start_up" in args.groups:
        print(*commands.start_up(), *map(limits.ceilings, args.threads), sep="\n")


if __name__ == "__main__":
    main()
