"""The parameters of outdoor conditions."""

from typing import Annotated

from pydantic import Field

from ninesight_calibration.toml_file import TomlTable

Fraction = Annotated[float, Field(ge=0, le=1)]


class Outdoor(TomlTable):
    """The defaults are calm conditions."""

    shake_deg: Annotated[float, Field(ge=0, le=5)] = 0.0  # RMS of each of the rig's pitch, yaw and roll
    shake_hz: Annotated[float, Field(gt=0, le=1000)] = 4.0  # the vibration spans half to twice this frequency
    shadow_strength: Fraction = 0.0  # the fraction of the light that leaf shadows remove
    rain: Fraction = 0.0  # 1 is a downpour
    snow: Fraction = 0.0
    exposure_drift: Fraction = 0.0  # RMS of the logarithm of each camera's gain
    lens_drops: tuple[str, ...] = ()  # cameras with a water drop on the lens
    lens_insects: tuple[str, ...] = ()  # cameras with an insect crawling on the lens
    night_noise: Annotated[float, Field(ge=0, le=100)] = 0.0  # standard deviation of added noise, in grey levels
