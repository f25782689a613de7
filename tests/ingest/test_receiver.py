import select
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import msgpack
import numpy as np
import pytest
import zmq

from ninesight.common.frames import FrameSet
from ninesight.ingest.keys import Keyring
from ninesight.ingest.receiver import FrameReceiver
from ninesight.ingest.reduced_jpeg import decode_reduced_luma
from ninesight.takes import write_take
from ninesight_calibration.errors import InputError
from ninesight_edge import __version__, codec, wire
from ninesight_edge.node import Node
from ninesight_edge.resize import downscale_image
from ninesight_edge.settings import load_node_settings
from tests.loopback import (
    PERIOD_NS,
    TEXTURE,
    TriggeredCamera,
    find_free_address,
    find_free_port,
    make_frame,
    make_small_rig,
    run_node,
    wait_for_shot,
    wait_until,
)

LONG_TIMEOUTS = {"deadline_ms": 500, "max_age_ms": 5000}


@contextmanager
def connect_dealer(address):
    with zmq.Context() as context, context.socket(zmq.DEALER) as raw_socket:
        raw_socket.linger = 0
        raw_socket.connect(address)
        yield raw_socket


def poll_until(receiver, condition):
    return wait_until(condition, step=lambda: receiver.poll_shot(0.02))


def make_numbered_image(camera):
    return np.full((240, 320), camera.pulse_index % 256, np.uint8)


def test_frames_are_grouped_correctly_despite_clock_offsets_and_start_order():
    address = find_free_address()
    with ExitStack() as stack:
        stack.enter_context(
            run_node("r0c0", address, TriggeredCamera(make_numbered_image), clock_offset_s=-30_000, clock_drift_ppm=100)
        )
        receiver = stack.enter_context(FrameReceiver(address, rig=make_small_rig(), size=(160, 120), **LONG_TIMEOUTS))
        stack.enter_context(
            run_node("r0c1", address, TriggeredCamera(make_numbered_image), clock_offset_s=9_000, clock_drift_ppm=-100)
        )
        stack.enter_context(run_node("r0c2", address, TriggeredCamera(make_numbered_image)))
        for _ in range(20):
            shot = wait_for_shot(receiver, lambda shot: len(shot.pictures) == 3)
            assert len({int(image[0, 0]) for image in shot.pictures.values()}) == 1


def test_requested_size_applies_and_raw_images_arrive_unchanged():
    address, depth = find_free_address(), np.arange(90 * 160, dtype=np.uint16).reshape(90, 160)
    sensor = TriggeredCamera(lambda _: depth, colour=np.full((90, 160, 3), (200, 100, 0), np.uint8))
    with (
        FrameReceiver(address, size=(160, 120), **LONG_TIMEOUTS) as receiver,
        run_node("a", address),
        run_node("depth", address, sensor),
    ):
        shot = wait_for_shot(receiver, lambda shot: len(shot.pictures) == 2)
        assert np.array_equal(shot.pictures["a"], downscale_image(TEXTURE, (160, 120)))
        assert np.array_equal(shot.pictures["depth"], depth)
        assert shot.depth_colour is None

        receiver.requested_size, receiver.colour = None, True
        shot = wait_for_shot(
            receiver, lambda shot: shot.depth_colour is not None and shot.frames["a"].frame.size[0] == 320
        )
        assert shot.frames["a"].frame.encoding == "jpeg"
        assert abs(shot.pictures["a"].astype(int) - TEXTURE).mean() < 2
        assert shot.depth_colour[0, 0] == pytest.approx((200, 100, 0), abs=4)


@pytest.mark.parametrize("pass_through", [False, True])
def test_camera_jpeg_is_downscaled_or_forwarded(pass_through):
    address, jpeg = find_free_address(), codec.encode_jpeg(TEXTURE, 80)
    with (
        FrameReceiver(address, size=(160, 120), **LONG_TIMEOUTS) as receiver,
        run_node("a", address, TriggeredCamera(lambda _: jpeg), pass_through=pass_through),
    ):
        shot = wait_for_shot(receiver, bool)
    assert (shot.frames["a"].frame.pixels == jpeg) == pass_through
    assert np.array_equal(shot.pictures["a"], codec.downscale_jpeg(jpeg, (160, 120)))


def test_a_large_forwarded_jpeg_is_decoded_at_reduced_size():
    address, jpeg = find_free_address(), codec.encode_jpeg(TEXTURE, 80)
    with (
        FrameReceiver(address, size=(40, 30), **LONG_TIMEOUTS) as receiver,
        run_node("a", address, TriggeredCamera(lambda _: jpeg), pass_through=True),
    ):
        image = wait_for_shot(receiver, bool).pictures["a"]
    assert np.array_equal(image, downscale_image(decode_reduced_luma(jpeg), (40, 30)))


def test_node_reconnects_after_a_half_open_connection():
    address, port = find_free_address(), find_free_port()
    with (
        socket.create_server(("127.0.0.1", port)) as relay,
        run_node("a", f"tcp://127.0.0.1:{port}"),
        ExitStack() as stack,
    ):
        with FrameReceiver(address, **LONG_TIMEOUTS) as receiver:
            host = ("127.0.0.1", int(address.rpartition(":")[2]))
            ends = [
                stack.enter_context(end) for _ in "ab" for end in (relay.accept()[0], socket.create_connection(host))
            ]
            while not receiver.poll_shot(0.001):
                for end in select.select(ends, [], [], 0.005)[0]:
                    ends[ends.index(end) ^ 1].sendall(end.recv(1 << 16))
        relay.close()  # its connections stay open, without traffic
        with FrameReceiver(f"tcp://127.0.0.1:{port}", **LONG_TIMEOUTS) as receiver:
            assert wait_for_shot(receiver, bool).pictures.keys() == {"a"}


def test_file_source_delivers_its_last_frame_and_ends_the_stream(tmp_path):
    write_take(tmp_path / "take", ["a"], [FrameSet(0, [TEXTURE])] * 30, 30)
    address, config = find_free_address(), tmp_path / "node.toml"
    source = f'source = "file"\npath = "take/a.avi"\nstart_at = {time.time() + 0.5}'
    config.write_text(f'camera = "a"\nhost = "{address}"\n{source}')
    file_node = Node(load_node_settings(config))
    with FrameReceiver(address, **LONG_TIMEOUTS) as receiver, ThreadPoolExecutor() as pool:
        future = pool.submit(file_node.run)
        *_, last = receiver.shots()
        future.result()
    assert last.frames["a"].frame.sequence == file_node._sequence


def test_slow_consumer_receives_recent_shots_and_drops_are_counted():
    address = find_free_address()
    with FrameReceiver(address, size=(160, 120)) as receiver, run_node("a", address):
        first = wait_for_shot(receiver, bool)
        time.sleep(0.6)
        assert wait_for_shot(receiver, bool).time_ns - first.time_ns > 350_000_000
    assert receiver.drop_counts["stale"] + receiver.drop_counts["overload"] + receiver.drop_counts["lost"] >= 8


@pytest.mark.parametrize(
    ("name", "camera", "reason", "message"),
    [
        ("r0c0", TriggeredCamera(lambda _: TEXTURE[:180]), "aspect", "320x180"),
        ("r0c0", TriggeredCamera(crop=(1000, 752, 1280, 960)), "crop", "1280, 960"),
        ("r0c0", TriggeredCamera(lambda _: TEXTURE.astype(np.uint16)), "kind", "depth"),
        ("stray", TriggeredCamera(), "unknown_camera", "not in the rig"),
    ],
)
def test_frame_that_mismatches_the_rig_is_dropped_and_counted(name, camera, reason, message):
    address, rig = find_free_address(), make_small_rig()
    rig = rig.model_copy(
        update={"camera": [rig_camera.model_copy(update={"crop": (0, 0, 3280, 2464)}) for rig_camera in rig.cameras]}
    )
    with (
        FrameReceiver(address, rig=rig, size=(160, 120), **LONG_TIMEOUTS) as receiver,
        run_node(name, address, camera),
        run_node("r0c1", address),
    ):
        poll_until(receiver, lambda: receiver.drop_counts[reason] > 5)
        assert message in receiver.peers[name].get_recent_error(receiver.peers[name].last_message_ns)
        assert wait_for_shot(receiver, bool).pictures.keys() == {"r0c1"}


def test_malformed_messages_are_counted_without_interrupting_the_stream():
    address = find_free_address()
    invalid_messages = [
        b"",
        b"\xc1",
        b"hello",
        wire.pack_message(make_frame())[:-9],
        wire.pack_message(wire.Request("a", 0)),
        b"\x91" * 5000,
    ]
    with (
        FrameReceiver(address, **LONG_TIMEOUTS) as receiver,
        run_node("a", address),
        connect_dealer(address) as raw_socket,
    ):
        for message in invalid_messages:
            raw_socket.send(message)
        raw_socket.send_multipart([wire.pack_message(make_frame()), b"and", b"more"])
        raw_socket.send(wire.pack_message(make_frame(camera="huge", native=(8000, 8000))))
        poll_until(receiver, lambda: receiver.drop_counts["oversize"])
        assert receiver.drop_counts["garbled"] == len(invalid_messages) + 1
        assert wait_for_shot(receiver, bool).pictures.keys() == {"a"}


def test_jpeg_with_missing_bytes_is_dropped_and_counted():
    address, jpeg = find_free_address(), codec.encode_jpeg(TEXTURE, 90)
    corrupt_camera = TriggeredCamera(lambda _: jpeg[:2000] + jpeg[5000:])
    with (
        FrameReceiver(address, **LONG_TIMEOUTS) as receiver,
        run_node("a", address),
        run_node("b", address, corrupt_camera),
    ):
        poll_until(receiver, lambda: receiver.drop_counts["garbled"] > 2)
        assert wait_for_shot(receiver, bool).pictures.keys() == {"a"}


def test_excessive_rate_and_oversize_messages_are_rejected():
    address = find_free_address()
    with (
        FrameReceiver(address, **LONG_TIMEOUTS) as receiver,
        connect_dealer(address) as fast,
        connect_dealer(address) as large,
    ):
        large.send(wire.pack_message(make_frame(camera="large", pixels=bytes(wire.MAX_MESSAGE_BYTES))))

        def send_burst():
            for _ in range(400):
                fast.send(wire.pack_message(make_frame(camera="fast")))
            receiver.poll_shot(0.05)

        wait_until(lambda: receiver.drop_counts["rate"], send_burst)
        assert receiver.peers.keys() == {"fast"}


def test_protocol_version_mismatch_names_the_node():
    address = find_free_address()
    with FrameReceiver(address) as receiver, connect_dealer(address) as raw_socket:
        raw_socket.send(msgpack.packb([2, "status", "r2c2", {"new": "layout"}]))
        poll_until(receiver, lambda: receiver.drop_counts["version"])
        assert "protocol 2, not 1" in receiver.peers["r2c2"].get_recent_error(receiver.peers["r2c2"].last_message_ns)
        poll_until(receiver, lambda: raw_socket.poll(0))  # the request lets the node report the mismatch too


def test_duplicate_node_name_is_rejected():
    address, bright = find_free_address(), TriggeredCamera(lambda _: 255 - TEXTURE)
    with FrameReceiver(address, size=(160, 120), **LONG_TIMEOUTS) as receiver, run_node("a", address):
        boot = wait_for_shot(receiver, bool).frames["a"].frame.boot
        with run_node("a", address, bright):
            poll_until(receiver, lambda: receiver.peers["a"].get_duplicate_error(time.monotonic_ns()))
            assert wait_for_shot(receiver, bool).frames["a"].frame.boot == boot


def test_only_enrolled_keys_are_accepted_and_only_for_their_cameras(tmp_path):
    address, keys = find_free_address(), Keyring(tmp_path / "keys")
    ticket = keys.enroll_cameras(["a"], address)
    unenrolled_ticket = ticket._replace(secret_key=zmq.curve_keypair()[1])
    with (
        FrameReceiver(address, keys, **LONG_TIMEOUTS) as receiver,
        run_node("a", address, ticket=ticket),
        run_node("b", address, ticket=ticket),
        run_node("c", address, ticket=unenrolled_ticket),
        run_node("d", address),
    ):
        poll_until(receiver, lambda: receiver.listener.unenrolled_count and receiver.drop_counts["forbidden"])
        assert wait_for_shot(receiver, bool).pictures.keys() == receiver.peers.keys() == {"a"}


def test_keys_are_revoked_and_enrolled_at_runtime(tmp_path):
    address, admin = find_free_address(), Keyring(tmp_path / "keys")
    old = admin.enroll_cameras(["a"], address)
    with (
        FrameReceiver(address, Keyring(admin.directory), **LONG_TIMEOUTS) as receiver,
        run_node("a", address, ticket=old),
    ):
        old_boot = wait_for_shot(receiver, bool).frames["a"].frame.boot
        admin.revoke_cameras(["a"])
        poll_until(receiver, lambda: receiver.listener.unenrolled_count)  # disconnected, and refused when it reconnects
        poll_until(receiver, lambda: receiver.poll_shot(0.2) is None)
        assert receiver.poll_shot(0.2) is None
        refusal_count = receiver.listener.unenrolled_count

        # The new board connects before the host has its key, and must retry after the rejection.
        shutil.copytree(admin.directory, tmp_path / "staged")
        with run_node("a", address, ticket=Keyring(tmp_path / "staged").enroll_cameras(["a"], address)):
            wait_until(lambda: receiver.listener.unenrolled_count > refusal_count)
            (tmp_path / "staged/enrolled.toml").replace(admin.directory / "enrolled.toml")
            assert wait_for_shot(receiver, bool).frames["a"].frame.boot != old_boot


def test_missing_keys_busy_port_and_timeout_raise_input_error():
    with pytest.raises(InputError, match="needs keys"):
        FrameReceiver("tcp://0.0.0.0:5909")
    with FrameReceiver(find_free_address()) as receiver:
        with pytest.raises(InputError, match="Stop the daemon"):
            FrameReceiver(receiver.listen)
        with pytest.raises(InputError, match="no frames reached"):
            next(receiver.shots(0.1))


def test_node_reports_its_release_and_one_that_ignores_extensions_still_streams(monkeypatch):
    address, handle_request = find_free_address(), Node._handle_request

    def ignore_extensions(node, connection, data):
        if node.settings.camera == "new" or not isinstance(wire.unpack_message(data), wire.Extension):
            handle_request(node, connection, data)

    monkeypatch.setattr(Node, "_handle_request", ignore_extensions)
    with FrameReceiver(address, **LONG_TIMEOUTS) as receiver, run_node("new", address), run_node("old", address):
        wait_for_shot(receiver, lambda shot: len(shot.pictures) == 2)
        assert {name: peer.release for name, peer in receiver.peers.items()} == {"new": __version__, "old": None}


ORANGE = np.full((240, 320, 3), (200, 100, 0), np.uint8)
ORANGE_CHROMA = np.full((120, 160), 61, np.uint8), np.full((120, 160), 186, np.uint8)
ORANGE_LUMA = np.full((240, 320), 118, np.uint8)


@pytest.mark.parametrize(
    ("image", "fields"),
    [(ORANGE_LUMA, {"colour": ORANGE}), (ORANGE_LUMA, {"chroma": ORANGE_CHROMA}), (codec.encode_jpeg(ORANGE, 90), {})],
    ids=["rgb", "yuv", "jpeg"],
)
def test_colour_preview_is_sent_only_on_request_and_leaves_the_view_unchanged(image, fields):
    address = find_free_address()
    with (
        FrameReceiver(address, size=(80, 60), colour=True, **LONG_TIMEOUTS) as receiver,
        run_node("a", address, TriggeredCamera(lambda _: image, **fields)),
    ):
        plain = wait_for_shot(receiver, bool)
        assert not plain.frames["a"].frame.colour
        assert (plain.decode_preview("a", 200).shape, plain.decode_preview("absent", 200)) == ((60, 80, 3), None)
        receiver.preview_width_px = 200
        shot = wait_for_shot(receiver, lambda shot: shot.frames["a"].frame.colour)
        assert np.array_equal(shot.pictures["a"], plain.pictures["a"])
        assert shot.decode_preview("a", 200).shape == (150, 200, 3)
        assert shot.decode_preview("a", 200)[75, 100].tolist() == pytest.approx([200, 100, 0], abs=4)
        receiver.preview_width_px = 0
        wait_for_shot(receiver, lambda shot: not shot.frames["a"].frame.colour)


@pytest.mark.parametrize(("pass_through", "size", "step"), [(True, (80, 60), 2), (True, None, 1), (False, (80, 60), 1)])
def test_only_passed_through_jpegs_that_need_downscaling_are_decimated(pass_through, size, step):
    address, jpeg = find_free_address(), codec.encode_jpeg(TEXTURE, 80)
    with (
        FrameReceiver(address, size=size, **LONG_TIMEOUTS) as receiver,
        run_node("a", address, TriggeredCamera(lambda _: jpeg), pass_through=pass_through),
    ):
        times_ns = [wait_for_shot(receiver, bool).time_ns for _ in range(20)]
    assert round(min(np.diff(times_ns[10:])) / PERIOD_NS) == step
    assert receiver.shot_period_ns == step * receiver.synchronizer.period_ns
