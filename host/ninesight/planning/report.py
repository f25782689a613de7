"""A plan's table, its advice, and an HTML page with each candidate's see-through images."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from ninesight.focus.refocus import Refocuser
from ninesight.planning.candidates import CAMERA_NAME, compute_view_width_mm
from ninesight.planning.planner import TARGET_RECALL
from ninesight.planning.requirements import SiteRequirements
from ninesight.planning.trials import CandidateResult, build_simulated_rig, build_trial_scenes
from ninesight.simulate import Simulation
from ninesight.training.feature_cache import ProgressReporter
from ninesight_calibration.files import write_with_backup
from ninesight_calibration.html_report import PLOT_STYLE, render_template
from ninesight_calibration.rig import Rig

REPORT_SIGNATURE = "<title>Ninesight plan"
HEADINGS = ("Grid", "Pitch", "Lens", "Gestures found", "Nearer half", "Farther half")
_SETTLING_FRAME_COUNT = 4  # `clear` fusion refines its estimate of the occluder over consecutive frames
_FOCUS_OFFSET_MM = 150.0  # in front of the chest, so that both it and the hand are nearly in focus


def describe_rig(rig: Rig) -> str:
    return f"{rig.rows}x{rig.cols} cameras, {rig.pitch_mm[0]:g} mm apart, with {rig.focal_length_mm:g} mm lenses"


def build_table_row(result: CandidateResult) -> tuple[str, ...]:
    """The cells under HEADINGS."""
    rig, middle, scenes = result.rig, len(result.scenes) // 2, sorted(result.scenes, key=lambda each: each.distance_mm)
    halves = CandidateResult(rig, scenes[:middle]), CandidateResult(rig, scenes[middle:])
    total, near, far = (f"{each.found_count} of {each.gesture_count}" for each in (result, *halves))
    lengths = f"{rig.pitch_mm[0]:g} mm", f"{rig.focal_length_mm:g} mm"
    return f"{rig.rows}x{rig.cols}", *lengths, f"{total} ({result.recall:.0%})", near, far


def describe_recommendation(requirements: SiteRequirements, result: CandidateResult) -> list[str]:
    rig = result.rig
    angle_deg = math.degrees(2 * math.atan(rig.sensor_mm[0] / 2 / rig.focal_length_mm))
    near_width_m, far_width_m = (compute_view_width_mm(rig.focal_length_mm, mm) / 1000 for mm in requirements.range_mm)
    lines = [
        f"Recommended: {describe_rig(rig)}.",
        f"The lens is for the {CAMERA_NAME}. With another sensor, match its {angle_deg:.0f} degrees across.",
        f"The view is {near_width_m:.1f} m wide at the near limit, and {far_width_m:.1f} m at the far limit.",
        "Simulated people are easier to recognise than real ones: check the built rig with `ninesight audit`.",
    ]
    if result.recall < TARGET_RECALL:
        lines.insert(
            0, f"No candidate found {TARGET_RECALL:.0%} of the gestures. Narrow the range, or thin the occluder."
        )
    return lines


def write_plan_report(
    path: Path, requirements: SiteRequirements, results: Sequence[CandidateResult], progress: ProgressReporter
) -> Path | None:
    """`results` end with the recommended one. Returns the path at which an earlier page was kept, if any."""
    with rc_context(PLOT_STYLE):
        page = render_template(
            "ninesight.planning",
            "plan.html",
            site=requirements.describe_site(),
            lines=describe_recommendation(requirements, results[-1]),
            headings=HEADINGS,
            rows=[build_table_row(result) for result in reversed(results)],
            figures=(
                (describe_rig(result.rig), plot_see_through(requirements, result.rig))
                for result in progress(results[::-1], "Rendering the images", len(results))
            ),
        )
    return write_with_backup(path, page)


def plot_see_through(requirements: SiteRequirements, rig: Rig) -> Figure:
    """A wave at each limit of the range and behind each kind of occluder: one camera's view, and the array's."""
    rig, scenes = build_simulated_rig(rig), build_trial_scenes(requirements)[: len(requirements.occluder_kinds)]
    cases = list(product(scenes, requirements.range_mm))
    figure = Figure(figsize=(2.9 * len(cases), 4.8), layout="constrained")
    for column, (base_scene, distance_mm) in zip(figure.subplots(2, len(cases)).T, cases, strict=True):
        scene = base_scene.model_copy(update={"gestures": ("wave",), "distance_mm": distance_mm})
        simulation, refocuser = Simulation(scene, rig), Refocuser(rig)
        for frame in range(len(simulation) // 2 - _SETTLING_FRAME_COUNT, len(simulation) // 2):
            views = simulation[frame].views
            image = refocuser(views, distance_mm - _FOCUS_OFFSET_MM)
        titles = f"One camera: {scene.cover:.0%} cover, person at {distance_mm / 1000:g} m", "See-through"
        for axes, title, pixels in zip(column, titles, (views[rig.reference], image), strict=True):
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=255)
            axes.set_title(title)
            axes.set_axis_off()
    return figure
