import subprocess
import sys

import pytest

from opweave.runtime import machine, support
from opweave.runtime.compiler import assembly, compile_object, host_machine
from opweave.runtime.machine import Machine, host_features, is_arm

AVX512 = Machine("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx512f")
NEON = Machine("aarch64-unknown-linux-gnu", "generic", "+neon")
APPLE = Machine("arm64-apple-darwin23", "apple-m1", "")
DOUBLE = """
define void @double(ptr %data) {
  %variable = alloca <16 x float>
  %loaded = load <16 x float>, ptr %data
  store <16 x float> %loaded, ptr %variable
  %value = load <16 x float>, ptr %variable
  %sum = fadd <16 x float> %value, %value
  store <16 x float> %sum, ptr %data
  ret void
}
"""


@pytest.mark.parametrize(("machine", "register"), [(AVX512, "%zmm"), (NEON, ".4s")])
def test_foreign_code_keeps_variables_in_vector_registers(machine, register):
    text = assembly(DOUBLE, machine)
    assert register in text
    assert "rsp" not in text
    assert "[sp" not in text


@pytest.mark.parametrize(
    ("machine", "magic"), [(AVX512, b"\x7fELF"), (NEON, b"\x7fELF"), (APPLE, b"\xcf\xfa\xed\xfe")]
)
def test_support_code_compiles_for_every_platform(machine, magic):
    assert compile_object(support.source(machine.triple), machine).startswith(magic)


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n\nnonsense", ":3:1"), ("define i8 @f() { %x = add i8 %x, 1 ret i8 %x }", "own value")],
)
def test_invalid_text_raises(text, message):
    with pytest.raises(RuntimeError, match=message):
        compile_object(text, host_machine())


def test_threads_and_forks_can_compile_at_once(run_scenario):
    run_scenario("fork_during_compiles")


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory use in /proc")
def test_dropped_code_is_freed(run_scenario):
    run_scenario("no_leak")


def test_light_modules_do_not_import_llvm():
    script = "import sys, opweave.runtime.machine, opweave.runtime.pool; print(*sys.modules)"
    assert "llvmlite" not in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.mark.skipif(is_arm(), reason="LLVM's list is incomplete on Arm")
def test_features_agree_with_llvm():
    by_llvm = {name[1:] for name in host_machine().features.split(",") if name[0] == "+"}
    known = machine._X86_SCALAR | machine._X86_AVX | machine._X86_AVX512
    assert host_features() == by_llvm & known.keys()
