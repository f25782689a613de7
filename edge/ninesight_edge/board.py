"""Board temperature and supply voltage from sysfs: common causes of intermittent camera faults."""

from pathlib import Path

from ninesight_edge.errors import log_once

SYSFS = Path("/sys/class")
THROTTLE_TEMPERATURE_C = 80  # a Raspberry Pi throttles from this temperature


def read_temperature_c() -> float | None:
    millidegrees = _read_attribute(SYSFS / "thermal/thermal_zone0/temp")
    return int(millidegrees) / 1000 if millidegrees else None


def read_warnings() -> list[str]:
    warnings = []
    for sensor in SYSFS.glob("hwmon/*"):
        if _read_attribute(sensor / "name") == "rpi_volt" and _read_attribute(sensor / "in0_lcrit_alarm") == "1":
            warnings.append("has undervoltage; fit a stronger power supply or a shorter cable")
    # Only Arm boards name the zone cpu-thermal; a PC's processor may safely run hotter.
    if (
        _read_attribute(SYSFS / "thermal/thermal_zone0/type") == "cpu-thermal"
        and (read_temperature_c() or 0) >= THROTTLE_TEMPERATURE_C
    ):
        warnings.append(f"is throttled, at over {THROTTLE_TEMPERATURE_C} C; shade the board or fit a heat sink")
    return warnings


def _read_attribute(path: Path) -> str:
    try:
        return path.read_text().strip()
    except FileNotFoundError:  # this board has no such sensor
        return ""
    except OSError as error:
        log_once(f"cannot read {path}: {error.strerror}")
        return ""
