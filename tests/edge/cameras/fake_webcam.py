"""A fake UVC driver. Its device node is a regular file, so `open` and `mmap` are not mocked."""

import errno
import mmap
import os

import numpy as np

from ninesight_edge import codec
from ninesight_edge.cameras import v4l2

LENGTH = 4 * mmap.ALLOCATIONGRANULARITY


class FakeWebcam:
    def __init__(self, path, code="MJPG"):
        self.path, self.code, self.failures = path, code, {}
        self.queued, self.filled, self.controls = [], [], {}
        self.ranges = {
            v4l2.CID_EXPOSURE_ABSOLUTE: (3, 2047),
            v4l2.CID_GAIN: (0, 200),
            v4l2.CID_FOCUS_ABSOLUTE: (0, 250),
        }
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(4 * LENGTH))

    def deliver_frame(self, level, time_us, flags=0):
        grey = np.full((48, 64), level, np.uint8)
        rows = np.dstack([grey, grey * 0]).reshape(48, -1) if self.code == "YUYV" else grey
        data = codec.encode_jpeg(grey, 90) if self.code == "MJPG" else np.pad(rows, ((0, 0), (0, 16))).tobytes()
        index = self.queued.pop(0)
        with self.path.open("r+b") as file:
            os.pwrite(file.fileno(), data, index * LENGTH)
        self.filled.append((index, len(data), flags | v4l2.BUF_FLAG_TIMESTAMP_MONOTONIC, *divmod(time_us, 10**6)))
        return data

    def ioctl(self, _fd, request, argument):
        if number := self.failures.get(request):
            raise OSError(number, os.strerror(number))
        match request:
            case v4l2.VIDIOC_S_FMT:
                argument.width, argument.height, argument.pixelformat = 64, 48, v4l2.encode_fourcc(self.code)
                argument.bytesperline = 16 + (128 if self.code == "YUYV" else 64)
            case v4l2.VIDIOC_QUERYBUF:
                argument.offset, argument.length = argument.index * LENGTH, LENGTH
            case v4l2.VIDIOC_QBUF:
                self.queued.append(argument.index)
            case v4l2.VIDIOC_DQBUF:
                if not self.filled:
                    raise BlockingIOError
                argument.index, argument.bytesused, argument.flags, argument.tv_sec, argument.tv_usec = self.filled.pop(
                    0
                )
            case v4l2.VIDIOC_QUERYCTRL:
                if argument.id not in self.ranges:
                    raise OSError(errno.EINVAL, "no such control")
                argument.minimum, argument.maximum = self.ranges[argument.id]
            case v4l2.VIDIOC_S_CTRL:
                self.controls[argument.id] = argument.value
