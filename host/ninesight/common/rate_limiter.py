"""A token bucket on the caller's clock."""


class RateLimiter:
    def __init__(self, burst_count: int, refill_ns: int) -> None:
        self._capacity_ns, self._refill_ns = burst_count * refill_ns, refill_ns
        self._full_at_ns = 0

    def has_token(self, now_ns: int) -> bool:
        return self._full_at_ns - now_ns < self._capacity_ns

    def take_token(self, now_ns: int) -> None:
        self._full_at_ns = min(max(self._full_at_ns, now_ns), now_ns + self._capacity_ns) + self._refill_ns
