import threading
import time

import pytest

from fwcore import FwcoreError
from fwcore.ui import live
from fwcore.ui.jobs import Job, Line, Pool


def until_stopped(job):
    for step in range(10_000):
        job.report(step)
        time.sleep(0.002)
    return "ran to the end"


def quick(job):
    job.report(None)
    return "done"


def wait_until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_the_pool_is_bounded_and_a_job_lasts_while_anyone_wants_it():
    pool = Pool(Line(), places=1)
    job = pool.submit(until_stopped, "first")
    with pytest.raises(FwcoreError, match="queue is full"):
        pool.submit(quick, "second")
    job.wanted_by("second", 60)
    job.wanted_by("first", 0)
    assert not job.finished(within=0.1)
    job.wanted_by("second", 0.01)
    assert job.finished(within=15)
    assert job.result is None


def test_a_long_job_cannot_starve_a_short_one():
    pool = Pool(Line(), places=2)
    long = pool.submit(until_stopped, "hog")
    wait_until(lambda: long.progress)
    short = pool.submit(quick, "other")
    assert short.finished(within=15)
    assert (short.result, long.finished()) == ("done", False)
    long.wanted_by("hog", 0)


def test_a_long_live_job_cannot_starve_a_sweep(monkeypatch):
    monkeypatch.setattr("fwcore.ui.jobs._LIVE_FOR", 0.1)
    line = Line()
    long = Pool(line, 1).submit(until_stopped, "hog")
    wait_until(lambda: long.progress)
    assert Pool(line, 1, background=True).submit(quick, "other").finished(within=15)
    assert not long.finished()
    long.wanted_by("hog", 0)


def test_live_jobs_go_first_in_order_of_arrival_and_know_their_place():
    line, gate, served = Line(), threading.Event(), []
    live, background = Pool(line, 3), Pool(line, 1, background=True)

    def named(name):
        return lambda job: (job.report(None), served.append(name), gate.wait(15))

    jobs = [live.submit(named("holder"), 0)]
    wait_until(lambda: served)
    for pool, name in ((background, "sweep"), (live, "early"), (live, "late")):
        jobs.append(pool.submit(named(name), name))
        wait_until(lambda: line.place(jobs[-1]))
    assert list(map(line.place, jobs)) == [0, 3, 1, 2]
    gate.set()
    assert all(job.finished(within=15) for job in jobs)
    assert served == ["holder", "early", "late", "sweep"]


def test_finished_jobs_are_forgotten_by_size_and_by_number(monkeypatch):
    def kept(sizes):
        jobs = {place: Job(Line(), False, None) for place in range(len(sizes))}
        for job, megabytes in zip(jobs.values(), sizes, strict=True):
            job.result_bytes = megabytes << 20
            job.future.set_result(None)
        monkeypatch.setattr(live, "_shared", jobs)
        live._forget_oldest()
        return list(jobs)

    assert kept([200] * 5) == [3, 4]
    assert kept([1] * 30) == list(range(6, 30))
