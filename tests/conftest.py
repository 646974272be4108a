"""What every pytest suite here loads."""

import signal

pytest_plugins = ["harness.void"]


def pytest_configure():
    """A run under `&` or nohup inherits ignored signals, and would pass them to what it tests."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("HUP", "QUIT", "TERM", "TSTP", "TTIN", "TTOU"):
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_DFL)
