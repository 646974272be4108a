"""What every pytest suite here loads."""

pytest_plugins = ["harness.void"]
