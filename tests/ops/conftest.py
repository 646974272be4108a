from system.conftest import broker, host, stack, start_broker  # noqa: F401
