"""CPU time for the simulator to render one set of nine views."""

import time

from ninesight.simulate import Scene, Simulation, simulated_rig

FRAME_COUNT = 90


def measure_cpu_ms(size, occluder, kinect):
    simulation = Simulation(Scene(occluder=occluder), simulated_rig(resolution=size, kinect=kinect))
    simulation[0]  # compile the kernels before timing
    start_s = time.process_time()
    for frame in range(FRAME_COUNT):
        simulation[frame]
    return (time.process_time() - start_s) / FRAME_COUNT * 1e3


if __name__ == "__main__":
    print("| Views | Clean | Plant | Plant and Kinect |\n| --- | --- | --- | --- |")
    for size in (160, 120), (320, 240), (1024, 768):
        cells = [f"{measure_cpu_ms(size, *case):.1f} ms" for case in [(None, False), ("plant", False), ("plant", True)]]
        print(f"| {size[0]}x{size[1]} | {' | '.join(cells)} |")
