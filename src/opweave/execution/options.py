"""The choices that decide how a function is compiled."""

from dataclasses import dataclass

from opweave import extras
from opweave.core import device as devices
from opweave.core.device import HOST, Device, common_device, pjrt
from opweave.errors import OpweaveError, suggest

BACKENDS = {
    "native": "opweave.backends.cpu",
    "numpy": "opweave.backends.reference",
    "pjrt": "opweave.backends.pjrt",
}


@dataclass(frozen=True)
class Options:
    """`strict` turns off the rewrites that change low bits. `profile` times every kernel."""

    backend: str = "native"
    strict: bool = False
    profile: bool = False
    # The places of the arguments whose memory the caller gives up, for results to reuse.
    donated: tuple[int, ...] = ()
    # Work on any device but the host is PJRT's, whatever `backend` says.
    device: Device = HOST

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            hint = suggest(str(self.backend), BACKENDS)
            raise OpweaveError(f"There is no back end {self.backend!r}.{hint}")
        if self.backend == "pjrt":
            extras.require("The PJRT back end", "pjrt")

    @classmethod
    def chosen(cls, backend: str, strict: bool, device: str | None = None) -> "Options":
        """Take a user's choices for a model, whose device is settled when it is loaded."""
        options = cls(backend, strict)
        place = options.place() if device is None else devices.device(device)
        if backend == ("pjrt" if place == HOST else "numpy"):
            raise OpweaveError(f"The back end {backend!r} does not run on the device {place!r}.")
        return options if place == HOST else cls("pjrt", strict, device=place)

    def place(self, wanted: Device = HOST) -> Device:
        """Return the device for a program whose operands want one. PJRT's default is its first."""
        device = common_device([self.device, wanted])
        return pjrt().default_device() if device == HOST and self.backend == "pjrt" else device
