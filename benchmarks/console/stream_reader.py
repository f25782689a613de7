"""Reads the see-through stream with FFmpeg's libraries, and measures its frame rate and the age of its frames."""

import re
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import av
import httpx
import numpy as np

WIDTH_PX = 640
WARMUP_S = 3  # after the first live frame, in which the nodes enlarge their frames and FFmpeg probes the stream
_PART_HEADER = re.compile(rb"Content-Length: (\d+)\r\n(?:X-Timestamp: ([\d.]+)\r\n)?\r\n")


def collect_capture_times(url, capture_times_s, stopping):
    """Map each live frame's checksum to its `X-Timestamp`, which FFmpeg does not report."""
    with httpx.stream("GET", url, trust_env=False, timeout=60) as response:
        data = b""
        for chunk in response.iter_raw():
            data += chunk
            while (header := _PART_HEADER.search(data)) and len(data) >= (end := header.end() + int(header[1])):
                if header[2]:
                    capture_times_s[zlib.crc32(data[header.end() : end])] = float(header[2])
                data = data[end:]
            if stopping.is_set():
                return


def collect_decoding_times(url, decoding_times_s, stopping):
    """Map each frame's checksum to the Unix time at which FFmpeg had decoded it."""
    with av.open(url, options={"http_proxy": ""}, timeout=60) as container:
        for packet in container.demux():
            if [frame.width for frame in packet.decode()] == [WIDTH_PX]:
                decoding_times_s[zlib.crc32(packet)] = time.time()
            if stopping.is_set():
                return


@contextmanager
def read_stream(http, counts):
    url, stopping = f"http://{http}/see-through.mjpg?width={WIDTH_PX}", threading.Event()
    capture_times_s, decoding_times_s = {}, {}
    with ThreadPoolExecutor() as executor:
        readers = [
            executor.submit(collect_capture_times, url, capture_times_s, stopping),
            executor.submit(collect_decoding_times, url, decoding_times_s, stopping),
        ]
        try:
            deadline_s = time.monotonic() + 120
            while not (
                decoding_times_s.copy().keys() & capture_times_s.copy() or any(reader.done() for reader in readers)
            ):
                assert time.monotonic() < deadline_s, "the stream has no live frame"
                time.sleep(0.1)
            time.sleep(WARMUP_S)
            start_s = time.time()
            yield
            end_s = time.time()
        finally:
            stopping.set()
    for reader in readers:
        reader.result()
    ages_s = [
        time_s - capture_times_s[checksum]
        for checksum, time_s in decoding_times_s.items()
        if start_s <= time_s < end_s and checksum in capture_times_s
    ]
    counts["fps"] = round(len(ages_s) / (end_s - start_s), 1)
    for name, percentile in ("median", 50), ("p99", 99), ("maximum", 100):
        counts[f"{name} age, ms"] = round(1000 * np.percentile(ages_s, percentile))
