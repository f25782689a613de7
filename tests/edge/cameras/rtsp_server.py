"""A minimal RTSP server on loopback that streams H.264 in real time over interleaved TCP (RFC 2326, RFC 6184)."""

import base64
import re
import select
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av

FPS = 25
CREDENTIALS = "admin:s3cret"
SDP = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"


def encode_nal_units(images):
    """Return the NAL units of each frame."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt, encoder.time_base, encoder.options = "yuv420p", Fraction(1, FPS), {"tune": "zerolatency", "g": "5"}
    packets = [packet for image in images for packet in encoder.encode(av.VideoFrame.from_ndarray(image, "rgb24"))]
    return [re.split(b"\0\0\0?\1", bytes(packet))[1:] for packet in packets]


class RtspHandler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while request := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n") + b" ", b" ")).decode():
                if self.answer_request(request):
                    return self.stream_frames()
        return None

    def answer_request(self, request):
        """Return whether the client has started playback."""
        method, body = request.split()[0], SDP if request.startswith("DESCRIBE") else ""
        is_authorized = base64.b64encode(CREDENTIALS.encode()).decode() in request
        lines = [
            "RTSP/1.0 200 OK" if is_authorized else "RTSP/1.0 401 Unauthorized",
            re.search(r"CSeq: \d+", request)[0],
            "Session: 1" if is_authorized else 'WWW-Authenticate: Basic realm="camera"',
            *["Transport: RTP/AVP/TCP;unicast;interleaved=0-1"] * (method == "SETUP"),
            f"Content-Length: {len(body)}",
        ]
        self.wfile.write("\r\n".join([*lines, "", body]).encode())
        return is_authorized and method == "PLAY"

    def stream_frames(self):
        start_s, frames, sequence, index = time.monotonic(), self.server.frames, 0, 0
        while not self.server.stop_event.wait(max(start_s + index / FPS - time.monotonic(), 0)):
            if select.select([self.connection], [], [], 0)[0] and not self.connection.recv(4096):
                return
            units = frames[index % len(frames)]
            for unit in units:
                marker = 0x80 * (unit is units[-1])
                header = struct.pack(">BBHII", 0x80, 96 | marker, sequence % 2**16, index * 90_000 // FPS, 1)
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(header + unit)) + header + unit)
                sequence += 1
            index += 1


@contextmanager
def serve_rtsp(images):
    """Stream the RGB `images` in a loop. Setting the server's `stop_event` closes its streams."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RtspHandler) as server:
        server.frames, server.stop_event = encode_nal_units(images), threading.Event()
        server.url = f"rtsp://{CREDENTIALS}@127.0.0.1:{server.server_address[1]}/stream"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.stop_event.set()
            server.shutdown()
