import time

import pytest

from fwcore import FwcoreError
from fwcore.ui.jobs import Pool


def until_stopped(job):
    for _ in range(5000):
        job.report(None)
        time.sleep(0.002)
    return "ran to the end"


def test_the_pool_is_bounded_and_frees_cancelled_and_abandoned_jobs():
    pool = Pool(workers=1, places=2)
    running, waiting = pool.submit(until_stopped), pool.submit(until_stopped)
    with pytest.raises(FwcoreError, match="queue is full"):
        pool.submit(until_stopped)
    waiting.cancel()
    last = pool.submit(lambda job: "done")
    running.wanted_for(0.01)
    assert last.finished(within=30)
    assert (running.result, waiting.result, last.result) == (None, None, "done")
