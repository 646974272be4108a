$(call objects,cli/service/units.c): $(wildcard contrib/systemd/*.in contrib/systemd/*/*.in)
