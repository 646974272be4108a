.PHONY: test-ops
test-ops: all fixtures ## test the package, systemd, Slurm, Prometheus and the dashboard (root, network)
	scripts/install-deps chromium debhelper e2fsprogs fish fonts-dejavu-core lintian mmdebstrap \
		munge prometheus qemu-system-x86 slurm-client slurmctld slurmd systemd zsh
	$(Q)$(PYTEST) --timeout 1200 tests/ops tests/system/admin/test_manuals.py
