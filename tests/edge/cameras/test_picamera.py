"""The Pi camera source against a fake, whose signatures are checked against picamera2's source."""

import ast
import inspect
import os
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ninesight_edge.cameras import CameraError, picamera, picamera_tuning
from ninesight_edge.cameras.picamera import Settings, open_camera
from ninesight_edge.errors import EdgeError

IMX219 = [
    {"size": (640, 480), "bit_depth": 10, "fps": 103.3, "crop_limits": (1000, 752, 1280, 960)},
    {"size": (1640, 1232), "bit_depth": 8, "fps": 83.7, "crop_limits": (0, 0, 3280, 2464)},
    {"size": (1640, 1232), "bit_depth": 10, "fps": 41.85, "crop_limits": (0, 0, 3280, 2464)},
    {"size": (1920, 1080), "bit_depth": 10, "fps": 47.57, "crop_limits": (680, 692, 1920, 1080)},
    {"size": (3280, 2464), "bit_depth": 10, "fps": 21.19, "crop_limits": (0, 0, 3280, 2464)},
]
MONO = {"AeEnable", "ExposureTime", "AnalogueGain", "FrameDurationLimits"}


class CompletedRequest:
    def __init__(self, picam2, stamp_ns):
        self.picam2, self.stamp_ns = picam2, stamp_ns
        picam2.unreleased_count += 1

    def get_metadata(self):
        camera = self.picam2
        mode = next(mode for mode in IMX219 if mode["size"] == camera.config["sensor"]["output_size"])
        applied = {name: camera.controls[name] for name in ("ExposureTime", "AnalogueGain")}
        return {"SensorTimestamp": self.stamp_ns, "ScalerCrop": mode["crop_limits"], "SyncReady": False, **applied}

    def release(self):
        self.picam2.unreleased_count -= 1


class MappedArray:
    def __init__(self, request, stream, reshape=True, write=True):
        width, height = request.picam2.config[stream]["size"]
        self._array = np.zeros((height * 3 // 2, -(-width // 64) * 64), np.uint8)
        self._array[:height, :width] = 99

    @property
    def array(self):
        return self._array

    def __enter__(self):
        return self

    def __exit__(self, exc_type, exc_value, exc_traceback):
        self._array[:] = 0  # the camera fills it again


class Picamera2:
    advertised = MONO | {"AwbEnable", "ColourGains", "AfMode", "LensPosition", "SyncMode"}
    latest = None

    @staticmethod
    def load_tuning_file(tuning_file):
        denoise = {name: {"sdn": {"strength": 0.8}, "tdn": {"threshold": 0.05}} for name in ("normal", "hdr")}
        algorithms = [{"rpi.alsc": {"n_iter": 100, "omega": 1.3}}, {"rpi.contrast": {}}, {"rpi.denoise": denoise}]
        return {"version": 2.0, "algorithms": algorithms}

    def __init__(self, camera_num=0, tuning=None):
        self.tuning = tuning
        if camera_num:
            raise RuntimeError(f"No camera number {camera_num} found")
        Picamera2.latest, self.controls, self.stamps_ns, self.unreleased_count, self.jobs, self.closed = (
            self,
            {},
            [],
            0,
            [],
            False,
        )

    @property
    def sensor_modes(self):
        return IMX219

    @property
    def camera_controls(self):
        return dict.fromkeys(self.advertised)

    def create_video_configuration(self, main=None, colour_space=None, controls=None, sensor=None):
        return {"main": main, "colour_space": colour_space, "controls": controls, "sensor": sensor}

    def configure(self, camera_config):
        self.config = camera_config

    def camera_configuration(self):
        return self.config

    def start(self):
        self.set_controls(self.config["controls"])

    def set_controls(self, controls):
        if unknown := controls.keys() - self.advertised:
            raise RuntimeError(f"Control {unknown} is not advertised by libcamera")
        self.controls |= controls

    def capture_request(self, wait=None):
        assert wait is False, "this call would block indefinitely"
        self.jobs.append(object())
        return self.jobs[-1]

    def wait(self, job, timeout=None):
        assert timeout and self.jobs == [job]
        if not self.stamps_ns:
            raise TimeoutError
        self.jobs.clear()
        return CompletedRequest(self, self.stamps_ns.pop(0))

    def cancel_all_and_flush(self):
        self.jobs.clear()

    def close(self):
        assert not self.jobs, "this call would block indefinitely"
        self.closed = True


@pytest.fixture
def open_fake_camera(monkeypatch, tmp_path):
    platforms = SimpleNamespace(VC4=0, PISP=1)
    module = SimpleNamespace(Picamera2=Picamera2, MappedArray=MappedArray, Platform=platforms, get_platform=lambda: 1)
    controls = SimpleNamespace(
        AfModeEnum=SimpleNamespace(Manual=0), rpi=SimpleNamespace(SyncModeEnum=SimpleNamespace(Server=1, Client=2))
    )
    libcamera = SimpleNamespace(controls=controls, ColorSpace=SimpleNamespace(Sycc=lambda: "full range"))
    monkeypatch.setitem(sys.modules, "picamera2", module)
    monkeypatch.setitem(sys.modules, "libcamera", libcamera)
    monkeypatch.setattr(picamera, "TRIGGER_MODE", tmp_path / "trigger_mode")
    monkeypatch.setenv("LIBCAMERA_RPI_CONFIG_FILE", "")
    monkeypatch.setattr(picamera_tuning, "query_tuning_filename", lambda _: "imx219.json")
    return lambda **settings: (open_camera(Settings(**settings)), Picamera2.latest)


def test_fake_matches_picamera2_signatures():
    try:
        package = Path(metadata.distribution("picamera2").locate_file("picamera2"))
    except metadata.PackageNotFoundError:
        pytest.skip("needs picamera2's source, which .ci/devices installs")
    nodes = [node for name in ("picamera2.py", "request.py") for node in ast.parse((package / name).read_text()).body]
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    for fake in (Picamera2, MappedArray, CompletedRequest):
        real = {node.name: node for node in classes[fake.__name__].body if isinstance(node, ast.FunctionDef)}
        for name, member in vars(fake).items():
            if isinstance(member, property):
                assert "property" in map(ast.unparse, real[name].decorator_list), name
            elif inspect.isfunction(member) and member is not CompletedRequest.__init__:
                real_parameters, fake_parameters = (
                    [item.arg for item in real[name].args.args],
                    [*inspect.signature(member).parameters],
                )
                assert fake_parameters == [item for item in real_parameters if item in fake_parameters], name
                assert fake_parameters[:2] == real_parameters[: len(fake_parameters[:2])], name
                assert len(real_parameters) - len(real[name].args.defaults) <= len(fake_parameters), name
    exported = (package / "__init__.py").read_text()
    assert all(name in exported for name in ("MappedArray", "Platform", "get_platform"))
    assert all(f"['{key}']" in (package / "picamera2.py").read_text().replace('"', "'") for key in IMX219[0])


@pytest.mark.parametrize(("size", "expected"), [(None, (616, 820)), ((640, 480), (480, 640)), ((330, 248), (248, 330))])
def test_every_size_covers_the_full_sensor_without_padding(open_fake_camera, size, expected):
    source, camera = open_fake_camera(size=size)
    camera.stamps_ns.append(10**9)
    capture = source.read_frame(0.1)
    assert camera.config["sensor"] == {"output_size": (1640, 1232), "bit_depth": 10}
    assert (capture.image.shape, capture.crop, camera.unreleased_count) == (expected, (0, 0, 3280, 2464), 0)
    assert (capture.image == 99).all()


def test_sensor_mode_is_selectable_and_validated(open_fake_camera):
    assert open_fake_camera(sensor_mode=(1920, 1080))[1].config["main"]["size"] == (960, 540)
    with pytest.raises(EdgeError, match=r"\[1640, 1232\] up to 41.85 fps"):
        open_fake_camera(sensor_mode=(3280, 2464))
    assert Picamera2.latest.closed


def test_automatic_controls_are_disabled_and_time_is_mid_exposure(open_fake_camera):
    source, camera = open_fake_camera(sync="client", focus_mm=2500)
    locked = {"AeEnable": False, "AwbEnable": False, "AfMode": 0, "LensPosition": 0.4, "SyncMode": 2}
    assert camera.controls.items() >= (locked | {"FrameDurationLimits": (33333, 33333)}).items()
    source.set_exposure(10_000, 3)
    camera.stamps_ns.append(10**9)
    capture = source.read_frame(0.1)
    assert (capture.time_ns, capture.exposure_us, capture.gain) == (995_000_000, 10_000, 3)


def test_adaptive_contrast_lens_shading_and_temporal_denoise_are_disabled(open_fake_camera):
    denoise = {name: {"sdn": {"strength": 0.8}} for name in ("normal", "hdr")}
    expected = [{"rpi.alsc": {"n_iter": 0, "omega": 1.3}}, {"rpi.contrast": {"ce_enable": 0}}, {"rpi.denoise": denoise}]
    assert open_fake_camera()[1].tuning == {"version": 2.0, "algorithms": expected}


def test_sensor_tuning_file_is_identified_in_another_process(tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("""
import contextlib, types
def Picamera2(index):
    if index > 1:
        raise RuntimeError(f"No camera number {index} found")
    properties = {"Model": "imx296", "ColorFilterArrangement": (0, 5)[index]}
    return contextlib.nullcontext(types.SimpleNamespace(camera_properties=properties))
""")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    query_tuning_filename = picamera_tuning.query_tuning_filename.__wrapped__
    assert [*map(query_tuning_filename, (0, 1))] == ["imx296.json", "imx296_mono.json"]
    with pytest.raises(RuntimeError, match="No camera number 2 found"):
        query_tuning_filename(2)


def test_unsupported_controls_are_omitted_and_missing_sync_is_an_error(open_fake_camera, monkeypatch):
    monkeypatch.setattr(Picamera2, "advertised", MONO)
    assert open_fake_camera()[1].controls.keys() == MONO
    with pytest.raises(EdgeError, match="no software sync"):
        open_fake_camera(sync="server")


def test_stalled_camera_times_out_and_closes(open_fake_camera):
    source, camera = open_fake_camera()
    assert (source.read_frame(0.1), source.read_frame(0.1)) == (None, None)
    source.close()
    assert camera.closed
    with pytest.raises(CameraError, match="check its ribbon"):
        open_fake_camera(index=1)


def test_missing_trigger_pulses_are_reported(open_fake_camera, monkeypatch):
    source, _ = open_fake_camera(sync="trigger")
    libcamera_config = Path(os.environ["LIBCAMERA_RPI_CONFIG_FILE"]).read_text()
    assert "target: pisp" in libcamera_config and "camera_timeout_value_ms" in libcamera_config
    monkeypatch.setattr(picamera, "PULSE_TIMEOUT_S", 0)
    with pytest.raises(CameraError, match="no trigger pulses"):
        source.read_frame(0.1)
    source.close()
    picamera.TRIGGER_MODE.write_text("0\n")
    with pytest.raises(CameraError, match="trigger_mode=1"):
        open_fake_camera(sync="trigger")


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [("import absent_libcamera", "--system-site-packages"), ("raise ValueError('dtype size changed')", "numpy")],
)
def test_import_failure_names_its_remedy(tmp_path, monkeypatch, failure, remedy):
    (tmp_path / "libcamera.py").write_text(failure)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(EdgeError, match=remedy):
        open_camera(Settings())
