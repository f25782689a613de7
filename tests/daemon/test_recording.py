import os

import numpy as np

from ninesight.common.events import Gesture
from ninesight.common.frames import FrameSet
from ninesight.daemon.outputs import Record
from ninesight.daemon.recording import EventClipRecorder, Recording
from ninesight.daemon.settings import ClipSettings
from ninesight.ingest.shot import Shot
from ninesight.ingest.synchronizer import TimestampedFrame
from ninesight.takes import open_take
from ninesight_edge import codec
from tests.loopback import PERIOD_NS, TEXTURE, make_frame

NOISE = np.random.default_rng(0).integers(256, size=(120, 160), dtype=np.uint8)


def make_shot(index, **frames):
    images = {name: codec.decode_frame(source_frame) for name, source_frame in frames.items()}
    return Shot(
        index * PERIOD_NS,
        images,
        {name: TimestampedFrame(0, 0, source_frame) for name, source_frame in frames.items()},
    )


RAW_FRAME = make_frame(size=(160, 120), pixels=NOISE.tobytes())


def test_a_recording_gives_back_exactly_the_images_that_were_consumed(tmp_path):
    colour = np.dstack([TEXTURE, 255 - TEXTURE, TEXTURE // 2])  # as a webcam's source_frame JPEG is
    jpeg = make_frame(size=(320, 240), encoding="jpeg", pixels=codec.encode_jpeg(colour, 70))
    for name, source_frame in {"raw": RAW_FRAME, "jpeg": jpeg}.items():
        recording = Recording(tmp_path / f"{name}.mcap", ["a", "b"])
        recording.add_shot(make_shot(5, a=source_frame, b=source_frame), 5 * PERIOD_NS)
        recording.add_shot(make_shot(7, b=source_frame), 5 * PERIOD_NS)
        assert recording.close() == 2
        first, second = open_take(recording.path).frame_sets()
        assert (second.time_ns, second.views[0]) == (2 * PERIOD_NS, None)
        assert np.array_equal(first.views[0], codec.decode_frame(source_frame))


def test_a_full_disk_stops_a_recording_and_keeps_what_came_before(tmp_path):
    recording = Recording(tmp_path / "take.mcap", ["a"])
    write = recording._writer.write_frame_set

    def write_until_full(frame_set, jpegs):
        if frame_set.time_ns == 40 * PERIOD_NS:
            raise OSError(28, os.strerror(28))
        write(frame_set, jpegs)

    recording._writer.write_frame_set = write_until_full
    for index in range(50):
        recording.add_shot(make_shot(index, a=RAW_FRAME), 0)
    recording.close()
    assert "No space" in recording.error_message
    assert 25 <= len(open_take(recording.path)) <= 40


def test_clips_stay_under_their_cap_and_preserve_other_files(tmp_path):
    (tmp_path / "mine.mcap").write_bytes(b"keep")
    clips, ids = EventClipRecorder(ClipSettings(max_mb=0.5, margin_s=0.1), tmp_path), []
    for index in range(90):
        clips.add_frame_set(FrameSet(index * PERIOD_NS, [np.random.default_rng(index).permuted(NOISE)]), ["a"])
        if index % 30 == 20:
            record = Record.wrap_event(Gesture("wave", 1, (index - 4) / 30, index / 30, index / 30, None, 1), "site")
            ids.append(record.id)
            clips.add_gesture(record)
    clips.close()
    assert {path.stem for path in tmp_path.iterdir()} == {"mine", *ids[1:]}
    assert 0.29 < open_take(tmp_path / f"{ids[-1]}.mcap").duration_s < 0.4
