PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
SYSTEMDDIR ?= $(PREFIX)/lib/systemd
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d

# These have completions. berth-gateway needs none, because berthctl runs it.
PROGRAMS := berthd berthctl berth-worker
UNITS := $(patsubst contrib/systemd/%.in,%,$(wildcard contrib/systemd/*/*.in))
EXAMPLES := berth.conf $(patsubst contrib/%,%,$(wildcard \
	$(addprefix contrib/,clients/berth*.* clients/pyproject.toml grafana/* prometheus/* slurm/*)))

# SOURCE:DESTINATION, so that `install` and `uninstall` cannot disagree.
INSTALLED := \
	$(BUILD)/bin/berth-gateway:$(BINDIR)/berth-gateway \
	$(foreach p,$(PROGRAMS),$(BUILD)/bin/$p:$(BINDIR)/$p \
		contrib/completions/berth.bash:$(DATADIR)/bash-completion/completions/$p \
		contrib/completions/berth.fish:$(DATADIR)/fish/vendor_completions.d/$p.fish) \
	contrib/completions/berth.zsh:$(or $(ZSHDIR),$(DATADIR)/zsh/site-functions)/_berth \
	$(foreach m,$(wildcard man/*.[1-8]),$m:$(MANDIR)/man$(subst .,,$(suffix $m))/$(notdir $m)) \
	$(foreach d,README.md $(wildcard docs/*),$d:$(DATADIR)/doc/berth/$d) \
	$(foreach e,$(EXAMPLES),contrib/$e:$(DATADIR)/berth/$e) \
	contrib/systemd/berth.sysusers:$(SYSUSERSDIR)/berth.conf

# Fills in what `berthctl service install` does, with the defaults.
fill_unit = sed -e 's|@BERTHD@|$(BINDIR)/berthd|' -e 's|@WORKER@|$(BINDIR)/berth-worker|' \
	-e 's|@FLAGS@||' -e 's|@GROUP@|berth|' \
	-e 's|@SOCKET@|$(if $(filter user/%,$1),%t,/run/berth)/berth.sock|' contrib/systemd/$1.in

.PHONY: install uninstall deb
install: all ## install under DESTDIR and PREFIX (/usr/local)
	$(Q)set -e; for pair in $(INSTALLED); do \
		from=$${pair%%:*}; if [ -x $$from ]; then mode=755; else mode=644; fi; \
		install -D -m $$mode $$from "$(DESTDIR)$${pair#*:}"; \
	done
	$(Q)set -e; $(foreach u,$(UNITS), \
		$(call fill_unit,$u) | install -D -m 644 /dev/stdin "$(DESTDIR)$(SYSTEMDDIR)/$u";)

uninstall: ## remove what `install` put there; settings, leases and history stay
	$(Q)for pair in $(INSTALLED); do rm -f "$(DESTDIR)$${pair#*:}"; done
	$(Q)rm -f $(foreach u,$(UNITS),"$(DESTDIR)$(SYSTEMDDIR)/$u")
	$(Q)find "$(DESTDIR)$(DATADIR)/berth" "$(DESTDIR)$(DATADIR)/doc/berth" \
		-type d -empty -delete 2>/dev/null || true

deb: ## build a Debian package into build/deb
	$(Q)scripts/build-deb $(BUILD)/deb
