"""The simulated HIP runtime. fixtures/hip/inspect.h lists its settings."""

import pytest

from harness.host import BUILD

FOLDER = BUILD / "fixtures/hip"
LIBRARY = FOLDER / "libamdhip64.so"

# Its devices, where there is no simulated host.
APU_ADDRESS = "0000:c2:00.0"
CARD_ADDRESS = "0000:03:00.0"

# What it prints when it is misused.
MISUSE = "simulated HIP: misuse"

needs_hip = pytest.mark.skipif(
    not (FOLDER / "waves-gfx11.so").exists() or not (FOLDER / "waves-gfx12.so").exists(),
    reason="this build lacks gfx11 or gfx12 code",
)


def hip_env(**settings):
    """The variables that put a worker, or a broker's workers, on it: hip_env(arch="gfx1201")."""
    return {
        "BERTH_HIP_LIBRARY": str(LIBRARY),
        "BERTH_SIMHIP": ",".join(f"{key}={value}" for key, value in settings.items()),
    }


def trouble_env(trouble, where):
    """A runtime with that trouble. A hang is given up soon, yet leaves a busy machine the time for
    the calls that work."""
    return hip_env(**{trouble: where}) | ({"BERTH_GPU_TIMEOUT": "3s"} if trouble == "hang" else {})
