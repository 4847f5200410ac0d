import functools

import pytest
from jobs import TRANSPORTS, Job


@pytest.fixture(scope="session")
def jobs(tmp_path_factory):
    """`jobs("mpi", 3)` is a running job of three ranks."""
    started = []

    @functools.cache
    def job(transport, count):
        started.append(Job(transport, count, tmp_path_factory.mktemp("job")))
        return started[-1]

    yield job
    for each in started:
        each.close()


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(params=[1, 2, 3, 4])
def job(request, jobs, transport):
    """Runs the test with one to four ranks, on each transport."""
    return jobs(transport, request.param)
