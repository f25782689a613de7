"""Runs joblib's jobs on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

import joblib

from ninesight_calibration.errors import InputError

_CONNECT_TIMEOUT_S = 10


@contextmanager
def use_dask_cluster(address: str) -> Iterator[None]:
    """The workers need this release of Ninesight, and the takes at the same paths."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--cluster needs Dask. Install `ninesight[cluster]`.") from error
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster {address}: cannot connect to a Dask scheduler. Check the address.") from error
    with client:
        if not client.nthreads():
            raise InputError(f"--cluster {address}: the scheduler has no workers. Start some with `dask worker`.")
        with joblib.parallel_config(backend="dask"):
            yield
