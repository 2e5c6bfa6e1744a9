"""Running the steps of a phase on Dask. Each step's result is kept, so a rerun skips it."""

import logging
import pickle
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..image.boxes import Box
from ..image.grid import Runner
from ..segment.extras import import_extra
from .workspace import Workspace

_RETRIES = 2
# Dask's own setting makes glibc map and fault in every array afresh, which is slow.
_HEAP = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}
_WORKER_MEMORY = 2 * 2**30


class BlockError(RuntimeError):
    """A step that failed every time."""


@contextmanager
def connect(client: Any, workers: int | None, processes: bool) -> Iterator[Any]:
    """The given `Client`, one for a scheduler's address, or one for a new cluster on loopback.

    Unless `processes` or a number of `workers` are asked for, Dask's current client serves, or else
    this process.
    """
    distributed = import_extra("distributed", "blockwise")
    if client is None and workers is None and not processes:
        with suppress(ValueError):
            client = distributed.get_client()
    if isinstance(client, str):
        with distributed.Client(client, set_as_default=False) as own:
            yield own
    elif client is not None:
        yield client
    else:
        most = min(
            import_extra("dask.system", "blockwise").CPU_COUNT,
            distributed.system.MEMORY_LIMIT // _WORKER_MEMORY,
        )
        heap = {f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in _HEAP.items()}
        with (
            import_extra("dask", "blockwise").config.set(heap),
            distributed.LocalCluster(
                n_workers=workers or (max(most, 1) if processes else 1),
                threads_per_worker=1,
                processes=processes or workers is not None,
                host="127.0.0.1",
                protocol="tcp://",
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=0,  # steps hand nothing to Dask that it could spill
                silence_logs=logging.CRITICAL,
            ) as cluster,
            distributed.Client(cluster, set_as_default=False) as own,
        ):
            yield own


class DaskRunner(Runner):
    """Its phases are those of one input and model, so their names tell them apart."""

    def __init__(self, client: Any, work: Workspace, progress: bool, prefix: str = "") -> None:
        self.client, self.work, self.progress, self.prefix = client, work, progress, prefix

    def under(self, name: str, prefix: str = "") -> "DaskRunner":
        return DaskRunner(self.client, self.work / name, self.progress, self.prefix + prefix)

    def map(
        self, phase: str, step: Callable[..., Any], boxes: Sequence[Box], *columns: Sequence[Any]
    ) -> list[Any]:
        """`step(box, *row)` for each box, with its row of the `columns`."""
        folder = self.work / "done" / phase
        results = [folder.path / str(index) for index in range(len(boxes))]
        waiting = [index for index, path in enumerate(results) if not path.exists()]
        if waiting:
            # The step holds the model, which each worker then reads once.
            (job := folder / "step").write(import_extra("cloudpickle", "blockwise").dumps(step))
            rows = [(boxes[k], *(column[k] for column in columns)) for k in waiting]
            futures = self.client.map(
                _run,
                [results[k] for k in waiting],
                [pickle.dumps(row) for row in rows],
                job=job.path,
                attempt=(attempt := secrets.token_hex(8)),
                key=[f"pyg-merge-{attempt}-{k}" for k in waiting],
                retries=_RETRIES,
            )
            self.wait(phase, futures, [boxes[k] for k in waiting], len(boxes))
        return [pickle.loads(path.read_bytes()) for path in results]

    def wait(self, phase: str, futures: Sequence[Any], boxes: Sequence[Box], total: int) -> None:
        """Show their progress, and stop at the first that fails for good."""
        places = {future.key: box for future, box in zip(futures, boxes, strict=True)}
        finished = import_extra("distributed", "blockwise").as_completed(
            futures, loop=self.client.loop
        )
        options = {"initial": total - len(futures), "unit": "block", "disable": not self.progress}
        place = ""
        try:
            for future in tqdm(finished, self.prefix + phase, total, **options):
                if future.status in ("error", "cancelled"):
                    spans = ", ".join(f"{s.start}:{s.stop}" for s in places[future.key])
                    place = f" in the block [{spans}]"
                    future.result()
                    place = ""
        except Exception as error:
            cause = str(error) or type(error).__name__
            raise BlockError(f"{phase.lower()} failed{place}: {cause}") from error
        finally:
            self.client.cancel([future for future in futures if not future.done()])

    def array(self, shape: tuple[int, ...], chunks: tuple[int, ...]) -> Any:
        zarr, path = import_extra("zarr", "blockwise"), self.work.path / "small.zarr"
        return zarr.open_array(path, mode="a", shape=shape, chunks=chunks, dtype=np.float32)


def _run(result: Path, row: bytes, job: Path, attempt: str) -> None:
    if not job.exists():
        raise OSError(f"a worker cannot see {job.parent}: the work folder must be shared")
    if not result.exists():  # its worker may have died just after it
        Workspace(result).write(pickle.dumps(_step(job, attempt)(*pickle.loads(row))))


@lru_cache(1)
def _step(job: Path, attempt: str) -> Callable[..., Any]:
    return pickle.loads(job.read_bytes())
