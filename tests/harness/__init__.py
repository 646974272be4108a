"""What the system tests share: hosts, a broker, a worker and models."""
