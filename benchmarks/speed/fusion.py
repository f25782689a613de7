"""Minimum CPU time of each fusion method on a simulated plant, for an exact grid and for a calibrated rig."""

import itertools
import time
import timeit
from functools import partial

import cv2
import numpy as np

from ninesight import refocus
from ninesight.focus.refocus import Refocuser
from ninesight.simulate import Scene, Simulation, simulated_rig


def iterate_workloads(views, rig):
    depths_mm, refocuser = itertools.count(2000), Refocuser(rig, "clear")
    yield partial(refocus, views, rig, 2100, "mean")
    yield lambda: refocus(list(views), rig, next(depths_mm), "mean")
    yield partial(refocus, views, rig, 2100, "median")
    yield partial(refocus, views, rig, 2100, "clear")
    yield lambda: refocuser(views, next(depths_mm))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    print(
        "| Views | Rig | `mean` | Of a list, at a new depth | `median` | `clear` | In a stream |\n" + "| --- " * 7 + "|"
    )
    for size, name in itertools.product([(320, 240), (640, 480), (1024, 768)], ["exact", "calibrated"]):
        rig = simulated_rig(resolution=size, kinect=False)
        rig = rig if name == "calibrated" else rig.model_copy(update={"camera": ()})
        colours = np.array(Simulation(Scene(occluder="plant", colour=True), rig)[0].views)
        for kind, views in ("grey", colours[..., 1].copy()), ("colour", colours):
            times_s = [
                min(timeit.repeat(workload, timer=time.process_time, number=1, repeat=6))
                for workload in iterate_workloads(views, rig)
            ]
            print(
                f"| {size[0]}x{size[1]} {kind} | {name} |",
                *(f"{1e3 * time_s:.1f} ms |" for time_s in times_s),
                flush=True,
            )
