SIMULATION := $(BUILD)/fixtures/berth-simulation
SIMULATION_OBJECTS := $(call objects,$(wildcard tests/simulation/*.c))
DESKTOP_SIMULATION := $(BUILD)/fixtures/berth-desktop-simulation
DESKTOP_SIMULATION_OBJECTS := $(call objects,$(wildcard tests/simulation/desktop/*.c))

fixtures: $(SIMULATION) $(DESKTOP_SIMULATION)
$(SIMULATION): $(SIMULATION_OBJECTS)
$(DESKTOP_SIMULATION): $(DESKTOP_SIMULATION_OBJECTS)
$(SIMULATION) $(DESKTOP_SIMULATION): LIBS += $(BROKERD_LIBS)
$(SIMULATION) $(DESKTOP_SIMULATION): $(BROKERD_ARCHIVES)
	$(link)

.PHONY: test-mutants test-desktops
test-desktops: $(DESKTOP_SIMULATION) ## hold the release rule to its limits over 10,000 desktop leases
	$(Q)$<

test-mutants: $(SIMULATION) $(DESKTOP_SIMULATION) ## show that the simulations catch each rule of the core being removed
	$(Q)$(PYTHON) tests/simulation/mutants.py \
		'$(CC) $(BERTH_CPPFLAGS) -std=gnu11 -O2 -w $(BERTH_LDFLAGS)' \
		'$(BROKERD_ARCHIVES) $(BROKERD_LIBS) -ldl -lm' \
		'$(SIMULATION_OBJECTS)' '$(DESKTOP_SIMULATION_OBJECTS)'
