"""Small takes in which each image's grey level encodes its camera and frame index."""

from fractions import Fraction

import av
import cv2
import numpy as np

from ninesight_calibration.rig import Rig

SIZE = (64, 48)


def make_rig(rows=1, cols=3, names=None, **camera):
    rig = Rig(
        rows=rows,
        cols=cols,
        pitch_mm=(80, 80),
        focal_length_mm=6,
        sensor_mm=(4.8, 3.6),
        resolution=(640, 480),
        working_distance_mm=(1350, 3200),
    )
    if not names:
        return rig
    cameras = [
        rig_camera.model_copy(update={"name": name, **camera})
        for rig_camera, name in zip(rig.cameras, names, strict=True)
    ]
    return Rig(**rig.model_dump() | {"camera": cameras})


def make_uniform_image(level, size=SIZE, dtype=np.uint8):
    return np.full(size[::-1], level, dtype)


def make_noise_images(count, size=SIZE):
    return list(np.random.default_rng(0).integers(0, 256, (count, *size[::-1]), np.uint8))


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1].tobytes())


def save_video(path, images, fps=30, codec="mpeg4", pix_fmt="yuv420p", container=None, **options):
    with av.open(str(path), "w", options=container or {}) as file:
        height, width = images[0].shape[:2]
        stream = file.add_stream(codec, Fraction(fps), options, width=width, height=height, pix_fmt=pix_fmt)
        stream.codec_context.bit_rate = 4_000_000
        for image in images:
            pixel_format = "rgb24" if image.ndim == 3 else "gray16le" if image.dtype == np.uint16 else "gray"
            frame = av.VideoFrame.from_ndarray(image, format=pixel_format)
            file.mux(stream.encode(frame if image.dtype == np.uint16 else frame.reformat(format="rgb24")))
        file.mux(stream.encode())


def measure_levels(frame_sets):
    """Return each view's mean grey level divided by 10, or None for a missing view."""
    return [[None if view is None else round(view.mean() / 10) for view in frame_set.views] for frame_set in frame_sets]


def copy_stream(source_path, target_path, first_keyframe=0, offset=0, configure_stream=lambda stream: None):
    """Remux from `offset` packets after keyframe number `first_keyframe`, as `ffmpeg -ss ... -c copy` does."""
    with av.open(str(source_path)) as source, av.open(str(target_path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        configure_stream(stream)
        packets = [packet for packet in source.demux(video=0) if packet.size]
        start = [index for index, packet in enumerate(packets) if packet.is_keyframe][first_keyframe] + offset
        start_pts = packets[start].pts
        for packet in packets[start:]:
            packet.pts, packet.dts, packet.stream = packet.pts - start_pts, packet.dts - start_pts, stream
            target.mux(packet)
    return target_path
