import multiprocessing
from contextlib import closing

import zmq

from ninesight.ingest.keys import Keyring
from ninesight.ingest.listener import Listener
from tests.loopback import find_free_address, wait_until

HOST = "tcp://127.0.0.1:5909"  # only written into tickets


def test_concurrent_enrolments_are_all_kept_under_one_host_key(tmp_path):
    context, names = multiprocessing.get_context("fork"), [f"camera{index}" for index in range(9)]
    barrier, tickets = context.Barrier(len(names)), context.SimpleQueue()

    def enroll_camera(name):
        barrier.wait()
        tickets.put(Keyring(tmp_path / "keys").enroll_cameras([name], HOST))

    processes = [context.Process(target=enroll_camera, args=(name,)) for name in names]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(names)
    keyring = Keyring(tmp_path / "keys")
    keyring.reload_cameras()
    assert sorted(keyring.cameras) == names
    assert {tickets.get().host_key for _ in names} == {zmq.curve_public(keyring.load_host_secret())}
    assert {path.name: path.stat().st_mode & 0o777 for path in keyring.directory.iterdir()} == {
        "host.key": 0o600,
        "enrolled.toml": 0o600,
    }


def test_comments_in_the_enrolled_list_are_kept(tmp_path):
    keyring, path = Keyring(tmp_path), tmp_path / "enrolled.toml"
    keyring.enroll_cameras(["a", "b"], HOST)
    old_key = keyring.cameras["a"]
    path.write_bytes(f"# porch\r\n[cameras]\r\na = '{old_key}'  # top left\r\nb = '{old_key}'\r\n".encode())
    keyring.enroll_cameras(["a", "c"], HOST, replace=True)
    keyring.revoke_cameras(["b"])
    new_key = keyring.cameras["a"]
    assert path.read_bytes().decode() == (
        f"# porch\r\n[cameras]\r\na = '{new_key}'  # top left\r\nc = \"{new_key}\"\r\n"
    )


def test_key_in_an_inline_table_can_be_revoked(tmp_path):
    (tmp_path / "enrolled.toml").write_text('# porch\ncameras = {a = "1", b = "2"}\n')
    Keyring(tmp_path).revoke_cameras(["a"])
    (keyring := Keyring(tmp_path)).reload_cameras()
    assert keyring.cameras == {"b": "2"}
    assert (tmp_path / "enrolled.toml").read_text().startswith("# porch\n")


def test_revoked_subscriber_is_disconnected_and_an_enrolled_one_is_served(tmp_path):
    address, admin, context = find_free_address(), Keyring(tmp_path), zmq.Context()

    def connect_subscriber(name):
        ticket, subscriber = admin.enroll_cameras([name], address), context.socket(zmq.SUB)
        subscriber.curve_serverkey, subscriber.curve_secretkey = ticket.host_key, ticket.secret_key
        subscriber.curve_publickey = zmq.curve_public(ticket.secret_key)
        subscriber.subscribe(b"")
        subscriber.connect(address)
        return subscriber

    def is_delivered(message, subscriber):
        publisher.send(message)
        while subscriber.poll(20):
            if subscriber.recv() == message:
                return True
        return False

    try:
        revoked, enrolled = connect_subscriber("revoked"), connect_subscriber("enrolled")
        with closing(Listener(keyring := Keyring(tmp_path))) as listener:
            publisher = listener.bind_socket(zmq.PUB, address, secure=True)
            wait_until(lambda: is_delivered(b"before", revoked) and is_delivered(b"before", enrolled))
            admin.revoke_cameras(["revoked"])
            wait_until(lambda: "revoked" not in keyring.cameras)  # reloaded by the listener's thread
            listener.disconnect_revoked_keys()
            wait_until(lambda: is_delivered(b"after", enrolled))
            assert not is_delivered(b"after", revoked)
            wait_until(lambda: listener.unenrolled_count)
    finally:
        context.destroy(linger=0)
