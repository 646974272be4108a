.PHONY: test-device
test-device: all fixtures ## run models under a lease on this machine's GPU; writes 1 GB to $TMPDIR
	$(Q)$(PYTEST) --verbose --capture no tests/device
