import os
import signal
import sys

import ml_dtypes  # noqa: F401  It teaches NumPy the name "bfloat16".
import pytest

from opweave.core.tensor import Traced
from opweave.core.variable import Variable
from opweave.frontends.graph.registry import REGISTRY
from opweave.models.supplied import USER_SUPPLIED

# Four PJRT devices, on any machine. JAX reads these when it is first imported.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["OPWEAVE_DEBUG"] = "verify"


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keep the tests out of the user's compile cache. Several runs may share OPWEAVE_TEST_CACHE."""
    folder = os.environ.get("OPWEAVE_TEST_CACHE") or tmp_path_factory.mktemp("cache")
    os.environ["OPWEAVE_CACHE_DIR"] = str(folder)


@pytest.fixture(scope="session", autouse=True)
def _package_avoids_what_is_for_users():
    """The `==` of a size in `x.shape` may raise, and that of a variable compares elements."""

    def for_users(function, advice):
        def checked(*arguments):
            caller = sys._getframe(1).f_globals.get("__name__", "")
            assert not caller.startswith("opweave."), f"{caller} must {advice}."
            return function(*arguments)

        return checked

    Traced.shape = property(for_users(Traced.shape.fget, "read x.type.shape"))
    Traced.size = property(for_users(Traced.size.fget, "read x.type.size"))
    Variable.__eq__ = for_users(Variable.__eq__, "compare variables with `is` or in a set")
    Variable.__ne__ = for_users(Variable.__ne__, "compare variables with `is not`")


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_works():
    """A shell starts a background job with SIGINT ignored, and child processes inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _forget_registered_ops():
    yield
    for name in USER_SUPPLIED & REGISTRY.keys():
        if type(REGISTRY[name]).__name__ == "_UserOp":  # A layer may have an op's name.
            del REGISTRY[name]
            USER_SUPPLIED.remove(name)


@pytest.fixture
def expect_text(request):
    """Compare text with this test's file in expected/. OPWEAVE_UPDATE_TEXT=1 writes the file."""

    def expect(name, **sections):
        text = "".join(f"# {title}\n{body}\n" for title, body in sections.items())
        path = request.path.with_name("expected") / f"{name}.txt"
        if os.environ.get("OPWEAVE_UPDATE_TEXT"):
            path.write_text(text)
        assert text == path.read_text()

    return expect
