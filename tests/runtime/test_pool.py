import sys

import pytest


@pytest.mark.parametrize("threads", [1, 2, 3, 8, 256])
def test_every_index_runs_once(run_scenario, threads):
    run_scenario("every_index_once", threads=threads)


@pytest.mark.parametrize(
    "name",
    [
        "nested_jobs",
        "stealing",
        "concurrent_callers",
        "changing_thread_count",
        "deep_stacks",
        "sleep_and_wake",
        "fork_during_a_job",
        "exit_during_a_job",
    ],
)
def test_pool(run_scenario, name):
    run_scenario(name, threads=3)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_workers_start_when_needed(run_scenario):
    run_scenario("lazy_workers", threads=4)


def test_concurrent_callers_share_the_workers(run_scenario):
    run_scenario("callers_share_workers", threads=4)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity")
def test_workers_get_their_affinity_back(run_scenario):
    run_scenario("affinity_is_restored", threads=6)
