"""Time every public entry point beside its best peer, at one and two threads, with peak memory.

    pip install ".[benchmarks]"
    python -m benchmarks.speed --data FOLDER_WITH_TU_DATASETS

Each thread count runs in its own process, held to that many cores. Input checks are in the time.
"""

import argparse
import json
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed import image_cases, limits
from benchmarks.speed.groups import GROUPS, Results, run


def table(runs: list[Results]) -> list[str]:
    lines = [
        "| Work | Peer | Times faster, by threads | MiB, ours / peer | Our gain from threads |",
        "|---|---|---|---|---|",
    ]
    for name, row in runs[0].items():
        last = runs[-1][name]["ours"]
        gain = last.get("gain", row["ours"]["seconds"] / last["seconds"])
        for peer in list(row)[1:] or [""]:
            ratios = [r[name][peer]["seconds"] / r[name]["ours"]["seconds"] for r in runs if peer]
            memory = " / ".join(f"{row[who]['MiB']:.0f}" for who in ("ours", peer) if who)
            faster = " / ".join(f"{ratio:.1f}" for ratio in ratios)
            lines.append(f"| {name} | {peer} | {faster} | {memory} | {gain:.2f} |")
    return lines


def plot(runs: list[Results], threads: list[int], file: Path) -> None:
    """Time against the size of the grid, in units of our time on the smallest."""
    curves: dict[str, dict[int, float]] = {}
    for count, results in zip(threads, runs, strict=True):
        for name, row in results.items():
            if match := re.fullmatch(r"(?:Growth|Inference), (\d+)² grid", name):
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
        for results, threads in zip(runs, args.threads, strict=True):
            small, large = (results[f"Growth, {k * args.side}² grid"]["ours"] for k in (1, 4))
            ratios = (f"{key} {large[key] / small[key] / 16:.2f}" for key in ("seconds", "MiB"))
            print(f"Per node, at four times the side, threads={threads}:", *ratios)
    if "start_up" in args.groups:
        print(*image_cases.start_up(args), *map(limits.ceilings, args.threads), sep="\n")


if __name__ == "__main__":
    main()
