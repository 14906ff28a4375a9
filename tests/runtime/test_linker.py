"""The linker, on the support code of every platform. CI also runs its Arm images under QEMU."""

import pytest

from opweave.runtime import code


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
@pytest.mark.parametrize("system", ["unknown-linux-gnu", "apple-darwin"])
def test_support_code_links(architecture, system):
    image = code.support_image(f"{architecture}-{system}")
    assert image.exports["ow_parallel"] < len(image.code) <= image.data_start
    assert image.data_start <= image.exports["method_fast_call"] < image.size
    assert {"pthread_create", "PyExc_TypeError"} <= {name for _, name in image.imports}
    assert all(at >= image.data_start for at in [*image.pointers, *dict(image.imports)])
