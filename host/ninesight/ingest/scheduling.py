"""When the receiver sends requests and when it sleeps. The caller supplies all times."""

from collections.abc import Iterable

from ninesight.ingest.peer import Peer
from ninesight_edge.wire import Status

REQUEST_INTERVAL_NS = 500_000_000
_FAST_INTERVAL_NS = 20_000_000  # until a node's clock estimate is usable
_REPLY_WINDOW_NS = 25_000_000  # after a request, during which replies are timestamped without delay
_LATENCY_DECREMENT_NS, _LATENCY_INCREMENT_NS = 125_000, 500_000  # in equilibrium, one sleep in five ends too early


class RequestScheduler:
    """Schedules the periodic requests, whose round trips also measure each node's clock."""

    def __init__(self) -> None:
        self.next_due_ns = 0
        self._awaited_peers: set[Peer] = set()
        self._reply_deadline_ns = 0

    def pop_due_peers(self, peers: Iterable[Peer], now_ns: int) -> list[Peer]:
        """Return the peers that need a request now, and schedule their next one."""
        if now_ns > self._reply_deadline_ns:
            self._awaited_peers.clear()
        # Requests are aligned to a common tick, so that one wakeup serves all peers.
        tick_ns = (now_ns // REQUEST_INTERVAL_NS + 1) * REQUEST_INTERVAL_NS
        routable = [peer for peer in peers if peer.route]
        due = [peer for peer in routable if now_ns >= peer.next_request_ns]
        for peer in due:
            peer.next_request_ns, self._reply_deadline_ns = tick_ns, now_ns + _REPLY_WINDOW_NS
        self._awaited_peers.update(due)
        self.next_due_ns = min([tick_ns, *(peer.next_request_ns for peer in routable)])
        return due

    def handle_status(self, peer: Peer, status: Status, route: bytes, now_ns: int) -> None:
        """Record a reply or an announcement. Raises WireError."""
        peer.register_message(status.boot, now_ns)
        if 0 < status.request_ns <= now_ns:
            peer.clock.add_round_trip(status.request_ns, status.sent_ns, now_ns)
            self._awaited_peers.discard(peer)
        if route != peer.route or not peer.clock.is_usable:
            peer.next_request_ns = min(peer.next_request_ns, now_ns + _FAST_INTERVAL_NS)
            self.next_due_ns = min(self.next_due_ns, peer.next_request_ns)
        peer.route, peer.status = route, status

    def is_reply_pending(self, now_ns: int) -> bool:
        return bool(self._awaited_peers) and now_ns <= self._reply_deadline_ns


class CompletionEstimator:
    """Tracks the 80th percentile of the delay from a group's capture time to the arrival of its last frame."""

    def __init__(self) -> None:
        self.latency_ns = 0

    def update_latency(self, was_complete: bool, period_ns: int) -> None:
        """`was_complete` says whether a group was ready after sleeping for `latency_ns`."""
        step_ns = -_LATENCY_DECREMENT_NS if was_complete else _LATENCY_INCREMENT_NS
        self.latency_ns = min(max(self.latency_ns + step_ns, 0), 2 * period_ns)
