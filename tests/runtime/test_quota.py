import pytest

from opweave import config

V1 = "4:cpuset:/other\n3:cpu,cpuacct:/docker/abc\n0::/\n"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "max 100000\n"}, config.MAX_THREADS),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "max 100000\n"}, 2),
        (V1, v1("cpu", 50000), 1),
        (V1, v1("cpu", -1) | v1("cpu/docker/abc", 400000) | v1("cpu/other", 100000), 4),
        (V1, v1("cpu", -1), config.MAX_THREADS),
        ("", {}, config.MAX_THREADS),
    ],
)
def test_cgroup_quota(tmp_path, groups, files, cores):
    for name, text in {"cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert config._cgroup_cores(str(tmp_path / "cgroup"), str(tmp_path)) == cores
