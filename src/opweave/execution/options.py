"""The choices that decide how a function is compiled."""

from dataclasses import dataclass

from opweave import extras
from opweave.core import device as devices
from opweave.core.device import HOST, Device, common_device, pjrt
from opweave.errors import OpweaveError, quoted, suggest

BACKENDS = {
    "native": "opweave.backends.cpu",
    "numpy": "opweave.backends.reference",
    "pjrt": "opweave.backends.pjrt",
}
STORAGE_TYPES = ("int8", "float16", "bfloat16")


@dataclass(frozen=True)
class Options:
    """`strict` turns off the rewrites that change low bits. `profile` times every kernel."""

    backend: str = "native"
    strict: bool = False
    profile: bool = False
    # The positions of the arguments whose memory the caller gives up, for results to reuse.
    donated: tuple[int, ...] = ()
    # Work on any device but the host is PJRT's, whatever `backend` says.
    device: Device = HOST
    # The type in which the native back end stores large weights.
    quantize: str | None = None

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            hint = suggest(str(self.backend), BACKENDS)
            raise OpweaveError(f"There is no back end {self.backend!r}.{hint}")
        if self.quantize not in (None, *STORAGE_TYPES):
            raise OpweaveError(
                f"quantize takes {quoted(STORAGE_TYPES)}, not {self.quantize!r:.60}."
            )
        if self.quantize and self.backend != "native":
            raise OpweaveError("Only the native back end, on the CPU, quantises weights.")
        if self.backend == "pjrt":
            extras.require("The PJRT back end", "pjrt")

    @classmethod
    def chosen(
        cls, backend: str, strict: bool, device: str | None = None, quantize: str | None = None
    ) -> "Options":
        """Take a user's choices for a model, whose device is settled when it is loaded."""
        options = cls(backend, strict, quantize=quantize)
        target_device = options.choose_device() if device is None else devices.device(device)
        if backend == ("pjrt" if target_device == HOST else "numpy"):
            raise OpweaveError(
                f"The back end {backend!r} does not run on the device {target_device!r}."
            )
        return (
            options
            if target_device == HOST
            else cls("pjrt", strict, device=target_device, quantize=quantize)
        )

    def choose_device(self, wanted: Device = HOST) -> Device:
        """Return the device for a program whose operands want one. PJRT's default is its first."""
        device = common_device([self.device, wanted])
        return pjrt().default_device() if device == HOST and self.backend == "pjrt" else device
