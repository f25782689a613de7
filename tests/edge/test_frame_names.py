import numpy as np
import pytest

from ninesight_edge.errors import EdgeError
from ninesight_edge.frame_names import pair_frames, sort_frame_names

EPOCH_NS = 1_798_761_600_400_000_000


def compute_time_ns(camera, index):
    return EPOCH_NS + index * 50_000_000 + camera * 7_234_567 + index * 7919 % 5 * 400_000


def format_clock(time_ns, separator):
    return separator.join(["10", "24", f"{time_ns // 10**9 % 60:02}"])


COUNTER_NAMES = {
    "padded": lambda c, i, t: f"{i:04}",
    "unpadded": lambda c, i, t: f"frame{i + 1}",
    "before the camera": lambda c, i, t: f"{i:04}_cam{c}",
    "after a dot": lambda c, i, t: f"cam{c}.{i}",
    "between constants": lambda c, i, t: f"run3_{i}_1024x768_v2",
    "every tenth": lambda c, i, t: f"{10 * i}",
    "after the session time": lambda c, i, t: f"20270107_102443_{i:03}",
    "after the wall clock": lambda c, i, t: f"20270107_{format_clock(t, '')}_{i:06}",
    "beside an exposure": lambda c, i, t: f"{i}_exp{(i * 37 + c) % 101}",
    "after a hash": lambda c, i, t: f"{(i * 2654435761 + c) % 2**24:x}_{i}",
    "independent starts": lambda c, i, t: f"IMG_{1000 * c + i}",
    "uptime": lambda c, i, t: f"{(t - EPOCH_NS) // 1000 + 81_000_000}",
    "decimal seconds": lambda c, i, t: f"t{round((t - EPOCH_NS) / 1e9, 4)}",
}
TIME_NAMES = {
    "nanoseconds": lambda c, i, t: f"{t}",
    "milliseconds": lambda c, i, t: f"{t // 10**6}_cam{c}",
    "unix seconds": lambda c, i, t: f"{round(t / 1e9, 4)}",
    "seconds and nanoseconds": lambda c, i, t: f"{t // 10**9}_{t % 10**9}",
    "iso": lambda c, i, t: f"cam{c} 2027-01-07T{format_clock(t, '-')}.{t % 10**9 // 1000:06}Z",
    "compact": lambda c, i, t: f"IMG_20270107_{format_clock(t, '')}_{t % 10**9 // 10**6:03}",
    "time of day": lambda c, i, t: f"{format_clock(t, '.')}.{t % 10**9 // 10**6:03}",
}


def pair_names(names_by_camera):
    """Return the pairing, and each camera's names in capture order."""
    ordered = {camera: [names[i] for i in sort_frame_names(names)] for camera, names in names_by_camera.items()}
    return pair_frames(ordered), ordered


@pytest.mark.parametrize("scheme", [*COUNTER_NAMES, *TIME_NAMES])
def test_dropped_frames_do_not_shift_the_pairing(scheme):
    make_name = (COUNTER_NAMES | TIME_NAMES)[scheme]
    kept = {camera: sorted({*range(20)} - {dropped, 9}) for camera, dropped in enumerate((3, 14, 15))}
    names = {f"cam{c}": [make_name(c, i, compute_time_ns(c, i)) for i in indices] for c, indices in kept.items()}
    pairing, ordered = pair_names({camera: sorted(own) for camera, own in names.items()})
    assert ordered == names
    assert [pairing.frame_indices[instants].tolist() for instants in pairing.instants.values()] == [*kept.values()]
    if scheme in TIME_NAMES:
        assert pairing.times_ns == pytest.approx(pairing.frame_indices * 50e6, abs=3e6)
    else:
        assert pairing.times_ns is None


def test_missing_first_and_last_frames_are_paired_by_number(caplog):
    pairing = pair_frames({"a": ["1", "2", "3", "4"], "b": ["0", "1", "2", "3"]})
    assert [pairing.instants[camera].tolist() for camera in "ab"] == [[1, 2, 3, 4], [0, 1, 2, 3]]
    assert "pairing equal frame numbers" in caplog.text


def test_time_overrides_a_counter_of_saved_files():
    indices = {"a": [0, 1, 3, 4, 5], "b": [0, 1, 2, 3, 5]}
    names = {c: [f"{n}_{compute_time_ns(0, i)}" for n, i in enumerate(kept)] for c, kept in indices.items()}
    assert {camera: instants.tolist() for camera, instants in pair_frames(names).instants.items()} == indices


def test_cameras_half_a_period_apart_share_every_instant():
    rng = np.random.default_rng(0)
    names = {c: [f"{EPOCH_NS + i * 10**8 + c * 5 * 10**7 + rng.integers(10**6)}" for i in range(50)] for c in (0, 1)}
    assert len(pair_frames(names).frame_indices) <= 51


def test_names_without_numbers_are_paired_by_their_words():
    pairing = pair_frames({"a": ["l_far", "l_near", "l_tilted"], "b": ["r_far", "r_tilted"]})
    assert pairing.instants["b"].tolist() == [0, 2]


def test_unrelated_numberings_of_different_lengths_are_rejected():
    with pytest.raises(EdgeError, match=r"timestamps\.csv"):
        pair_frames({"a": ["1", "2", "3"], "b": ["501", "502", "504"]})
