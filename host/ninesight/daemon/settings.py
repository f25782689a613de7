"""A site's settings file. docs/configuration.md lists the keys."""

import socket
import unicodedata
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from ninesight.ingest.exposure import ExposureSettings
from ninesight.ingest.keys import Keyring
from ninesight.ingest.receiver import DEADLINE_MS, MAX_AGE_MS
from ninesight.recognition.rules import GestureRule, Zone
from ninesight_calibration.errors import InputError
from ninesight_calibration.toml_file import TomlTable, read_toml
from ninesight_edge import address
from ninesight_edge.errors import EdgeError
from ninesight_edge.paths import resolve_path
from ninesight_edge.trigger import MIN_GAP_US, MIN_PULSE_US


def _normalize_http_address(text: str) -> str:
    try:
        return text and address.normalize_address("tcp://" + text.removeprefix("http://")).removeprefix("tcp://")
    except EdgeError as error:
        raise ValueError(f"'{text}' is not an address; write it like 127.0.0.1:8909, or \"\" for none") from error


Address = Annotated[str, AfterValidator(address.normalize_address)]
# NFC, so that composed and decomposed accents give the same MQTT topic.
Name = Annotated[str, AfterValidator(lambda text: unicodedata.normalize("NFC", text))]


class TriggerSettings(TomlTable):
    port: str
    rate_hz: Annotated[float, Field(ge=1, le=120)] = 30
    pulse_us: Annotated[int, Field(ge=MIN_PULSE_US)] = 4000  # the exposure, until auto exposure replaces it

    @model_validator(mode="after")
    def _check_pulse_width(self) -> Self:
        if self.pulse_us > (max_pulse_us := round(1e6 / self.rate_hz) - MIN_GAP_US):
            raise ValueError(f"at {self.rate_hz:g} Hz, pulse_us must be at most {max_pulse_us}")
        return self


class MqttSettings(TomlTable):
    host: Annotated[str, Field(min_length=1)]
    port: Annotated[int, Field(gt=0, lt=65536)] | None = None  # 1883, or 8883 with TLS
    username: str | None = None
    password: Annotated[str | None, Field(repr=False)] = None
    tls: bool = False
    prefix: Annotated[str, Field(pattern=r"^[^#+]+$")] = "ninesight"
    discovery_prefix: Annotated[str, Field(pattern=r"^[^#+]*$")] = "homeassistant"  # empty for no discovery


class WebhookSettings(TomlTable):
    url: Annotated[str, Field(repr=False)]
    timeout_s: Annotated[float, Field(gt=0, le=60)] = 2.0

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not self.url.isprintable():
            raise ValueError("url must be an HTTP address, like http://gate.local/open")
        return self


class ClipSettings(TomlTable):
    max_mb: PositiveFloat
    margin_s: Annotated[float, Field(ge=0, le=10)] = 1.0


class Site(TomlTable):
    format: int = 1
    site: Name = Field(min_length=1, max_length=64, default_factory=socket.gethostname)
    rig: Path = Path("rig.toml")
    model: Path = Path("gestures.onnx")
    listen: Address = "tcp://127.0.0.1:5909"
    data_dir: Path = Path("data")
    http: Annotated[str, AfterValidator(_normalize_http_address)] = "127.0.0.1:8909"
    http_names: tuple[str, ...] = ()  # further names by which browsers reach it, such as a proxy's
    publish: Address | None = None
    min_cameras: PositiveInt | None = None  # a third of the rig, unless given
    deadline_ms: Annotated[float, Field(ge=1, le=5000)] = DEADLINE_MS
    max_age_ms: Annotated[float, Field(ge=20, le=10_000)] = MAX_AGE_MS
    expire_s: Annotated[float, Field(gt=0, le=3600)] = 2.0  # a gesture's lifetime, from the capture of its end
    log_mb: PositiveFloat = 100  # all files of the event log together
    exposure: ExposureSettings = ExposureSettings()
    trigger: TriggerSettings | None = None
    mqtt: MqttSettings | None = None
    clips: ClipSettings | None = None
    webhook: WebhookSettings | None = None
    gestures: dict[Name, GestureRule] = Field(default_factory=dict)  # by label
    zones: dict[Name, Zone] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_zone_names(self) -> Self:
        for label, rule in self.gestures.items():
            if unknown := [name for name in rule.zones or () if name not in self.zones]:
                raise ValueError(f"gestures.{label}.zones names '{unknown[0]}'; add a table [zones.{unknown[0]}]")
        return self

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a settings file. Relative paths are resolved against its directory."""
        path = Path(path)
        if not path.exists():
            raise InputError(f"{path}: no such file. Give --config, or write one with `ninesight init`.")
        site = read_toml(path, cls)
        try:
            paths = {key: resolve_path(str(getattr(site, key)), path.parent) for key in ("rig", "model", "data_dir")}
        except EdgeError as error:
            raise InputError(f"{path}: {error}") from error
        return site.model_copy(update=paths)

    def open_keyring(self) -> Keyring:
        return Keyring(self.data_dir / "keys")
