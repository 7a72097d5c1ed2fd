"""An in-process Dask cluster for tests."""

import pytest


def create_local_client():
    """Return a client of one single-threaded worker. Everything listens only on loopback."""
    distributed = pytest.importorskip("distributed")
    return distributed.Client(
        processes=False,
        n_workers=1,
        threads_per_worker=1,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        set_as_default=False,
    )
