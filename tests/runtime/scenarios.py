"""Checks that need a process of their own: for a pool size, a fork, a signal or a clean heap."""

import ctypes
import os
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from opweave import config
from opweave.runtime import pool
from opweave.runtime.code import load
from opweave.runtime.gate import any_gate

JOBS = load(Path(__file__).with_name("jobs.ll").read_text())
job = JOBS.function("job", release_gil=True)


def run_job(task, count, *more):
    """Check that each index runs once, and return the thread that ran each."""
    visits, threads = np.zeros((2, count + 1), np.int64)
    assert job(JOBS.address(task), count, visits, threads, *more) == 0
    assert visits.tolist() == [1] * count + [0]
    assert 0 <= threads.min() <= threads.max() < pool.size()
    return threads[:count].tolist()


def meet_all(task="meet"):
    """Hang unless every worker turns up."""
    size = pool.size()
    assert sorted(run_job(task, size, np.array([0, size]))) == list(range(size))


def in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def in_child(function):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            function()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def returning(value):
    return f"define i64 @f(ptr %arguments) {{ ret i64 {value} }}"


def compile_and_call(value):
    assert load(returning(value)).function("f", release_gil=False)() == value


def every_index_once():
    for count in [*range(70), 255, 256, 257, 1000, 100_003]:
        run_job("record", count)
    visits, threads = np.zeros((2, 7), np.int64)
    repeat = JOBS.function("repeat", release_gil=False)
    assert repeat(JOBS.address("record"), 7, visits, threads, 20_000) == 0
    assert visits.tolist() == [20_000] * 7


def nested_jobs():
    visits, threads = np.zeros((2, 5), np.int64)
    job(JOBS.address("nest"), 9, visits, threads)
    assert visits.tolist() == [9] * 5


def stealing():
    # The caller's first task waits for all the others, so the rest of its range must be stolen.
    for _ in range(50):
        run_job("first_waits", 40, np.array([0, 40]))


def concurrent_callers():
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(run_job, ["record"] * 2000, range(2000)))
    assert [len(threads) for threads in results] == list(range(2000))


def callers_share_workers():
    # One caller holds itself and a worker. The other hangs unless it gets a worker too.
    gate = np.array([0, 1000])
    blocked = in_background(run_job, "meet", 2, gate)
    while gate[0] < 2:
        time.sleep(0.001)
    for _ in range(20):
        assert len(set(run_job("meet", 2, np.array([0, 2])))) == 2
    gate[1] = 0
    blocked.join()


def changing_thread_count():
    set_threads = ctypes.CFUNCTYPE(None, ctypes.c_int64)(any_gate().exports["ow_set_threads"])
    threads = ctypes.CFUNCTYPE(ctypes.c_int64)(any_gate().exports["ow_threads"])
    for count in [3, 1, 2, 3, 2]:
        set_threads(count)
        assert threads() == count
        assert sorted(run_job("meet", count, np.array([0, count]))) == list(range(count))
        assert max(run_job("record", 10_000)) < count
    for text, count in [("7", 7), ("100000", config.MAX_THREADS)]:
        os.environ["OPWEAVE_THREADS"] = text
        set_threads(0)
        assert threads() == count
    del os.environ["OPWEAVE_THREADS"]
    set_threads(0)
    assert config.thread_count() <= threads() <= os.cpu_count()


def affinity_is_restored():
    # With more threads than cores, callers often lend theirs to a preempted worker.
    cores = set(sorted(os.sched_getaffinity(0))[:2])
    os.sched_setaffinity(0, cores)
    for _ in range(100):
        meet_all()
    assert all(os.sched_getaffinity(int(task)) >= cores for task in os.listdir("/proc/self/task"))


def lazy_workers():
    before = len(os.listdir("/proc/self/task"))
    for count, workers in [(1, 0), (2, 1), (100, 3), (100, 3)]:
        run_job("record", count)
        assert len(os.listdir("/proc/self/task")) == before + workers


def deep_stacks():
    threading.stack_size(1 << 20)
    meet_all("meet_on_deep_stack")
    assert threading.stack_size() == 1 << 20


def sleep_and_wake():
    # Pauses on both sides of the moment when workers give up spinning.
    for pause in np.random.default_rng(0).uniform(0.0002, 0.0008, 300):
        meet_all()
        time.sleep(pause)
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.05
    meet_all()


def fork_during_a_job():
    meet_all()
    in_child(meet_all)
    gate = np.array([0, 1000])
    blocked = in_background(run_job, "meet", 10, gate)
    while gate[0] < pool.size():
        time.sleep(0.001)
    assert run_job("record", 50) == [0] * 50
    in_child(meet_all)
    gate[1] = 0
    blocked.join()
    time.sleep(0.01)  # The pool keeps a core for each recent caller.
    meet_all()


def exit_during_a_job():
    gate = np.array([0, 1000])
    in_background(run_job, "meet", 10, gate)
    while gate[0] < pool.size():
        time.sleep(0.001)


def fork_during_compiles():
    with ThreadPoolExecutor(3) as compilers:
        results = compilers.map(compile_and_call, range(60))
        for value in range(1000, 1005):
            in_child(lambda value=value: compile_and_call(value))
        assert len(list(results)) == 60


def no_leak():
    resident = []
    for values in [range(2000, 2030), range(3000, 3300)]:
        for value in values:
            compile_and_call(value)
        resident.append(
            int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        )
    assert resident[1] - resident[0] < 1_500_000


def interrupt(gil):
    endless = JOBS.function("endless", release_gil=gil == "released")
    # A loop on another thread must not use up the main thread's checks.
    in_background(JOBS.function("endless", release_gil=True))
    # The kernel sends this signal, since no Python thread could while the loop holds the GIL.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        endless()
    except KeyboardInterrupt:
        return
    raise AssertionError("The loop ended by itself.")


def interrupt_in_child_of_a_thread():
    with ThreadPoolExecutor(1) as forker:
        forker.submit(in_child, lambda: interrupt("released")).result()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("passed")
