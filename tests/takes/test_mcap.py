import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory
from mcap.reader import make_reader
from mcap.writer import Writer

from ninesight import InputError
from ninesight.common.frames import FrameSet
from ninesight.takes import McapWriter, mcap_format, open_take
from ninesight.takes.images import encode_jpeg
from tests.takes.helpers import make_noise_images, make_rig, make_uniform_image, measure_levels

RIG = make_rig()
STEP_NS = 33_333_337


def make_frame_sets(count):
    images = make_noise_images(count + 2)
    depths = [image.astype(np.uint16) * 39 for image in images]
    return [
        FrameSet(7 * 10**12 + n * STEP_NS, [images[n], None if n % 3 else images[n + 1], images[0]], depths[n // 2])
        for n in range(count)
    ]


def write_recording(path, sets, names=RIG.names, **options):
    with McapWriter(path, names, **options) as writer:
        for frame_set in sets:
            writer.write_frame_set(frame_set)
    return path


def test_frame_sets_round_trip_losslessly(tmp_path):
    sets = make_frame_sets(40)
    take = open_take(write_recording(tmp_path / "a.mcap", sets), RIG)
    assert (len(take), take.has_depth) == (40, True)
    for written, read in zip(sets, take.frame_sets(), strict=True):
        assert read.time_ns == written.time_ns - sets[0].time_ns
        assert all(map(np.array_equal, [*read.views, read.depth_mm], [*written.views, written.depth_mm], strict=False))
    late = list(take.frame_sets(start_s=1.1))
    assert len(late) == 7
    assert np.array_equal(late[0].depth_mm, sets[33].depth_mm)


def test_generic_reader_decodes_every_topic_from_embedded_schemas(tmp_path):
    jpeg = encode_jpeg(make_uniform_image(70, (640, 480)))
    with McapWriter(tmp_path / "a.mcap", RIG.names) as writer:
        views = [make_uniform_image(10), make_uniform_image(40, (640, 480)), None]
        writer.write_frame_set(FrameSet(0, views, make_uniform_image(2100, dtype=np.uint16)), jpegs=[None, None, jpeg])
    messages = {}
    with writer.path.open("rb") as file:
        for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            if channel.message_encoding == "protobuf":
                classes = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(schema.data).file)
                messages[channel.topic] = classes[schema.name].FromString(message.data)
    assert [messages[f"/camera/{name}"].format for name in RIG.names] == ["png", "jpeg", "jpeg"]
    assert messages["/camera/r0c2"].data == jpeg
    assert (messages["/camera/depth"].encoding, messages["/camera/depth"].step) == ("16UC1", 128)
    assert measure_levels(open_take(writer.path, RIG).frame_sets()) == [[1, 4, 7]]


@pytest.mark.parametrize("ending", ["kill", "full disk"])
def test_interrupted_recording_loses_under_one_second(tmp_path, ending, caplog):
    script = f"""
import os, pathlib, resource, signal
from tests.takes.test_mcap import McapWriter, RIG, make_frame_sets
resource.setrlimit(resource.RLIMIT_FSIZE, ({"400_000" if ending == "full disk" else "-1"}, -1))
with McapWriter(pathlib.Path({str(tmp_path / "a.mcap")!r}), RIG.names) as writer:
    for frame_set in make_frame_sets(100):
        writer.write_frame_set(frame_set)
        print(flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=Path(__file__).parents[2])
    written = len(result.stdout)
    assert written == 100 if ending == "kill" else 40 < written < 100
    assert written - 30 < len(list(open_take(tmp_path / "a.mcap", RIG).frame_sets())) <= written
    assert "is truncated" in caplog.text


def test_truncation_or_corruption_gives_correct_frames_or_input_error(tmp_path):
    path, sets = tmp_path / "a.mcap", make_frame_sets(18)
    content = write_recording(path, sets).read_bytes()
    for offset in [*range(0, 400, 7), *range(400, len(content), len(content) // 30)]:
        changed = content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :]
        for data in (content[:offset], content[:offset] + bytes(5000), changed):
            path.write_bytes(data)
            try:
                read = list(open_take(path, RIG).frame_sets())
            except InputError:
                continue
            assert data is not changed or len(read) == len(sets)
            assert np.array_equal(read[-1].views[0], sets[len(read) - 1].views[0])


def test_long_recording_drops_its_chunk_index_and_remains_readable(tmp_path, monkeypatch):
    monkeypatch.setattr("ninesight.takes.mcap_writer.MAX_INDEXED_CHUNKS", 1)
    path = write_recording(tmp_path / "a.mcap", make_frame_sets(40))
    with path.open("rb") as file:
        reader = make_reader(file)
        assert reader.get_summary().chunk_indexes == []
        assert len([*reader.iter_messages("/sets")]) == len(open_take(path)) == 40


def test_existing_file_is_not_overwritten(tmp_path):
    before = write_recording(tmp_path / "a.mcap", make_frame_sets(2)).read_bytes()
    with pytest.raises(InputError, match="already exists"):
        McapWriter(tmp_path / "a.mcap", RIG.names)
    assert (tmp_path / "a.mcap").read_bytes() == before


def test_cameras_are_ordered_and_validated_by_the_rig(tmp_path):
    sets = [FrameSet(0, [make_uniform_image(0), make_uniform_image(10), make_uniform_image(20)])]
    path = write_recording(tmp_path / "a.mcap", sets, "abc", crops={"a": (0, 0, 640, 480)})
    assert measure_levels(open_take(path, make_rig(names="cab")).frame_sets()) == [[2, 0, 1]]
    assert open_take(path).crops == {"a": (0, 0, 640, 480)}
    with pytest.raises(InputError, match="camera d is missing"):
        open_take(path, make_rig(names="abd"))
    with pytest.raises(InputError, match="sensor crop"):
        open_take(path, make_rig(names="abc", crop=(8, 6, 320, 240)))


def test_foreign_newer_and_empty_files_are_rejected(tmp_path, monkeypatch):
    with (tmp_path / "foreign.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        writer.finish()
    write_recording(tmp_path / "empty.mcap", [])
    with monkeypatch.context() as patch:
        patch.setattr(mcap_format, "FORMAT", 2)
        write_recording(tmp_path / "newer.mcap", make_frame_sets(1))
    for name, message in {"foreign": "not a take", "empty": "no frames", "newer": "Upgrade"}.items():
        with pytest.raises(InputError, match=message):
            open_take(tmp_path / f"{name}.mcap")


def test_format_1_recording_loads():
    sets = list(open_take(Path(__file__).parents[1] / "fixtures" / "take-1.mcap", RIG).frame_sets())
    assert measure_levels(sets) == [[1, 2, 3], [4, None, 6]]
    assert (sets[1].time_ns, sets[1].depth_mm[0, 0]) == (40_000_000, 2100)


def test_recording_longer_than_max_frames_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("ninesight.takes.take.MAX_FRAMES", 10)
    static_sets = [
        FrameSet(index * STEP_NS, [make_uniform_image(0)] * 3) for index in range(500)
    ]  # the fewest bytes for each set
    take = open_take(write_recording(tmp_path / "a.mcap", static_sets), RIG)
    assert take.times_ns.tolist() == [frame_set.time_ns for frame_set in static_sets]
