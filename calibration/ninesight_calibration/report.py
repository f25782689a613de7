"""Format a calibration result as summary rows, and as a self-contained HTML report with plots."""

from collections.abc import Mapping

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from ninesight_calibration.html_report import PLOT_STYLE, render_template
from ninesight_calibration.solver import CalibrationResult

_CAMERA_HEADINGS = (
    "Camera",
    "Poses",
    "Coverage",
    "RMS px",
    "Outliers",
    "Uncertainty px",
    "Focal px",
    "Gain",
    "Vignetting",
)


def format_summary_rows(result: CalibrationResult, at_mm: float | None = None) -> list[tuple[str, str]]:
    """Return (name, formatted value) for each headline measurement, with the magnification at `at_mm`."""
    summary = result.build_summary(at_mm)
    magnification = _format_measurement(summary.magnification, summary.magnification_95, 1)
    rows = [
        ("Pitch", f"{_format_measurement(summary.pitch_mm, summary.pitch_mm_95, 2)} mm"),
        ("Focal length", f"{_format_measurement(summary.focal_length_mm, summary.focal_length_mm_95, 3)} mm"),
        ("Sensor", f"{_format_measurement(summary.sensor_mm, summary.sensor_mm_95, 3)} mm"),
        ("Magnification", f"{magnification} at {summary.at_mm:.0f} mm"),
        ("Working distance", "{:.0f} to {:.0f} mm".format(*summary.working_distance_mm)),
        ("Reprojection", f"{summary.rms_px:.3f} px RMS over {len(result.observations.poses)} poses"),
    ]
    if result.rig.camera[0].lens == "fisheye":
        rows.append(("Lens model", "fisheye, chosen by held-out error"))
    if validation := result.validation:
        rows.append(("Held-out pose", f"{validation.rms_px:.3f} px misregistration at {validation.depth_mm:.0f} mm"))
    labels = {
        camera.name: camera.name + (" (upside down)" if camera.camera_from_rig[0, 0] < 0 else "")
        for camera in result.rig.camera
    }
    for row_index, names in enumerate(summary.grid):
        rows.append(("" if row_index else "Seen from behind", "  ".join(labels[name] for name in names)))
    return rows


def render_report(result: CalibrationResult, images: Mapping[str, NDArray], at_mm: float | None = None) -> str:
    """Return the HTML report. `images` maps captions to refocused images of the held-out pose."""
    with rc_context(PLOT_STYLE):
        figures = {
            "Residuals, in pixels": _plot_residuals(result),
            "Coverage: the number of poses in each image region": _plot_coverage(result),
            "Layout, in millimetres": _plot_layout(result),
        }
        if images:
            figures["The held-out pose, refocused"] = _plot_images(images)
        return render_template(
            "ninesight_calibration",
            "calibration.html",
            quality=result.quality,
            summary_rows=format_summary_rows(result, at_mm),
            camera_headings=_CAMERA_HEADINGS,
            camera_rows=_format_camera_rows(result),
            figures=figures,
        )


def _format_measurement(values: ArrayLike, half_widths: ArrayLike, digits: int) -> str:
    """Format as `value ± half width`. A half width of 0 marks a value that was given, not measured."""
    return " by ".join(
        f"{value:.{digits}f}" + (f" ± {max(half_width, 10**-digits):.{digits}f}" if half_width else "")
        for value, half_width in zip(np.atleast_1d(values), np.atleast_1d(half_widths), strict=True)
    )


def _format_camera_rows(result: CalibrationResult) -> list[tuple[str, ...]]:
    cameras = {camera.name: camera for camera in (*result.rig.camera, result.rig.depth) if camera}
    return [
        (
            fit.name,
            str(fit.pose_count),
            f"{fit.coverage_fraction:.0%}",
            f"{fit.rms_px:.3f}",
            f"{fit.outlier_fraction:.1%}",
            f"{fit.uncertainty_px:.2f}",
            f"{cameras[fit.name].focal_px[0]:.1f}",
            f"{cameras[fit.name].gain:.3f}",
            f"{cameras[fit.name].vignetting:.2f}",
        )
        for fit in result.cameras
    ]


def _create_camera_panels(result: CalibrationResult) -> tuple[Figure, list[Axes]]:
    """Return one panel per camera, in the order of the observations, positioned as in the rig."""
    rig, names = result.rig, result.observations.names
    order = [*rig.names, *names[result.observations.array_camera_count :]]
    row_count = -(-len(order) // rig.cols)
    figure = Figure(figsize=(min(9.6, 3.2 * rig.cols), row_count * min(2.4, 7.2 / rig.cols) + 0.4))
    figure.subplots_adjust(0.07, 0.1 / row_count + 0.02, 0.98, 1 - 0.12 / row_count, 0.25, 0.35)
    return figure, [figure.add_subplot(row_count, rig.cols, order.index(name) + 1, title=name) for name in names]


def _plot_residuals(result: CalibrationResult) -> Figure:
    figure, panels = _create_camera_panels(result)
    limit_px = 4 * result.quality.rms_px
    for panel, fit in zip(panels, result.cameras, strict=True):
        panel.plot(*fit.residuals_px.T, ".", markersize=1.5, alpha=0.5)
        panel.set(xlim=(-limit_px, limit_px), ylim=(limit_px, -limit_px), aspect=1)
        panel.locator_params(nbins=3)
    return figure


def _plot_coverage(result: CalibrationResult) -> Figure:
    figure, panels = _create_camera_panels(result)
    for index, (panel, (width, height)) in enumerate(zip(panels, result.observations.sizes, strict=True)):
        counts = np.ma.masked_equal(result.observations.compute_coverage_map(index, (64, 48)), 0)
        heat_map = panel.imshow(counts, "YlGnBu", vmin=0, vmax=8, extent=(0, width, height, 0))
        panel.set(xticks=[], yticks=[])
    figure.colorbar(heat_map, ax=panels, shrink=0.6, extend="max")
    return figure


def _plot_layout(result: CalibrationResult) -> Figure:
    figure = Figure(figsize=(9.6, 4.4), layout="tight")
    rear_panel, top_panel = figure.subplots(1, 2)
    for camera in filter(None, (*result.rig.camera, result.rig.depth)):
        x, y, z = camera.position_mm
        tilt_deg = np.degrees(np.arccos(camera.camera_from_rig[2, 2].clip(-1, 1)))
        rear_panel.plot(x, y, "v" if camera.camera_from_rig[0, 0] < 0 else "^", color="C0")
        rear_panel.annotate(f"{camera.name}\n{tilt_deg:.1f}°", (x, y), (0, 7), textcoords="offset points", ha="center")
        top_panel.plot(x, z, "^", color="C0")
    for outline_mm in result.boards_mm:
        top_panel.fill(outline_mm[:, 0], outline_mm[:, 2], alpha=0.3, color="C1")
    rear_panel.set(title="From behind, with each camera's tilt", xlabel="x", ylabel="y")
    rear_panel.margins(0.2)
    rear_panel.invert_yaxis()
    top_panel.set(title="From above, with the board's poses", xlabel="x", ylabel="z")
    for panel in (rear_panel, top_panel):
        panel.set_aspect(1, adjustable="datalim")
    return figure


def _plot_images(images: Mapping[str, NDArray]) -> Figure:
    figure = Figure(figsize=(9.6, 3), layout="tight")
    panels = figure.subplots(1, len(images), squeeze=False)[0]
    for panel, (caption, image) in zip(panels, images.items(), strict=True):
        panel.imshow(image, "gray", vmin=0, vmax=255)
        panel.set(title=caption, xticks=[], yticks=[])
    return figure
