"""Regenerates see-through.png: the centre camera beside the see-through view, from the simulator."""

from pathlib import Path

import cv2
import numpy as np

import ninesight
from ninesight.simulate import Scene, Simulation, simulated_rig

FRAME_INDEX = 57

rig = simulated_rig(resolution=(480, 360), kinect=False)
scene = Scene(subject=0, seed=4, gestures=("wave",), distance_mm=2150, occluder="plant", colour=True)
simulation = Simulation(scene, rig)
views = simulation[FRAME_INDEX].views
refocused = ninesight.refocus(
    views, rig, depth_mm=float(simulation.hand_mm(FRAME_INDEX / scene.fps)[2]), fusion="clear"
)

left, right = (image[20:300, 50:410].copy() for image in (views[rig.reference], refocused))
for image, caption in (left, "One camera"), (right, "Nine cameras"):
    image[-26:] //= 4
    cv2.putText(image, caption, (10, 272), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA)
pair = np.hstack([left, np.full((len(left), 6, 3), 255, np.uint8), right])
cv2.imwrite(str(Path(__file__).with_name("see-through.png")), pair[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 9])
