"""A simulated rig that renders people in a room behind an occluder. See docs/simulator.md."""

from ninesight.simulate.movements import DEFAULT_GESTURES, GESTURES
from ninesight.simulate.outdoor import Outdoor
from ninesight.simulate.outdoor_effects import OutdoorEffects
from ninesight.simulate.person import MovementAnnotation
from ninesight.simulate.rigs import simulated_rig
from ninesight.simulate.scene import Scene
from ninesight.simulate.simulation import Simulation

__all__ = [
    "DEFAULT_GESTURES",
    "GESTURES",
    "MovementAnnotation",
    "Outdoor",
    "OutdoorEffects",
    "Scene",
    "Simulation",
    "simulated_rig",
]
