"""The rig of a take. A rig file stored beside the take keeps it valid after the rig is recalibrated."""

from pathlib import Path

from ninesight.common.single_camera import build_single_camera_rig
from ninesight.takes.opening import open_take
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig


def get_sidecar_rig_path(take: Path) -> Path:
    return Path(f"{take.resolve() if take.name in ('', '..') else take}.rig.toml")


def load_take_rig(take: Path, default: Rig | None) -> Rig:
    """The take's sidecar rig, else `default`, else the nominal rig of its only camera."""
    if get_sidecar_rig_path(take).exists():
        return Rig.load(get_sidecar_rig_path(take))
    if default:
        return default
    source = open_take(take, timed=False, quiet=True)
    if len(source.names) != 1:
        raise InputError(
            f"{take}: this holds {len(source.names)} videos or cameras. Give their rig with --rig, or name one video."
        )
    if (view := next((each for each in source.read_views(0, range(len(source))) if each is not None), None)) is None:
        raise InputError(f"{take}: the take has no image. Record it again.")
    return build_single_camera_rig((view.shape[1], view.shape[0]))
