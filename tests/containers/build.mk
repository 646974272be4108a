.PHONY: test-containers
test-containers: all fixtures ## as root: real cgroups, PID namespaces, and podman if it runs
	$(Q)$(PYTEST) tests/containers
