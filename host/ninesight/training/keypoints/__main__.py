"""Train the person detector and the keypoint network on random simulated scenes, on a GPU or a CPU."""

import math
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer


def train_networks(
    output_directory: Annotated[Path, typer.Argument(help="Receives checkpoint.pt and the two ONNX files.")],
    checkpoint: Annotated[Path | None, typer.Option(help="Start from these weights.", exists=True)] = None,
    steps: Annotated[int, typer.Option(min=0, help="0 only exports the checkpoint.")] = 16_000,
    max_minutes: Annotated[float, typer.Option(help="Shorten the schedule to end within this time.")] = math.inf,
    learning_rate: float = 3.5e-3,
    batch_size: int = 32,
    buffer_size: Annotated[int, typer.Option(help="Samples kept on the device, at 185 kB each.")] = 8000,
    reuse_count: Annotated[float, typer.Option(min=1, help="Times that each rendered sample is used.")] = 7,
    seed: int = 0,
) -> None:
    # Imported here, so that the spawned renderers, which import this module, do not load PyTorch.
    import torch

    from ninesight.training.keypoints.export import export_networks
    from ninesight.training.keypoints.fit import Schedule, create_networks, fit_networks
    from ninesight.training.keypoints.replay import stream_shards

    output_directory.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(seed)
    networks = create_networks()
    if checkpoint:
        networks.load_state_dict(torch.load(checkpoint, map_location="cpu"))
    if steps:
        worker_count = max((os.cpu_count() or 1) - 1, 1)
        with TemporaryDirectory() as directory, ProcessPoolExecutor(worker_count, get_context("spawn")) as pool:
            shards = stream_shards(pool, Path(directory), seed, queue_length=3 * worker_count)
            schedule = Schedule(steps, 60 * max_minutes, learning_rate, batch_size, buffer_size, reuse_count)
            fit_networks(networks, shards, schedule, output_directory / "checkpoint.pt")
            pool.shutdown(cancel_futures=True)
    export_networks(networks, output_directory)


if __name__ == "__main__":
    typer.run(train_networks)
