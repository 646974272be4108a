SIMULATION := $(BUILD)/fixtures/berth-simulation
SIMULATION_OBJECTS := $(call objects,$(wildcard tests/simulation/*.c))
DESKTOP_SIMULATION := $(BUILD)/fixtures/berth-desktop-simulation
DESKTOP_SIMULATION_OBJECTS := $(call objects,$(wildcard tests/simulation/desktop/*.c))
SHARING_SIMULATION := $(BUILD)/fixtures/berth-sharing-simulation
SHARING_SIMULATION_OBJECTS := $(call objects,$(wildcard tests/simulation/sharing/*.c))
SIMULATIONS := $(SIMULATION) $(DESKTOP_SIMULATION) $(SHARING_SIMULATION)

fixtures: $(SIMULATIONS)
$(SHARING_SIMULATION): $(SHARING_SIMULATION_OBJECTS)
$(SIMULATION): $(SIMULATION_OBJECTS)
$(DESKTOP_SIMULATION): $(DESKTOP_SIMULATION_OBJECTS)
$(SIMULATIONS): LIBS += $(BROKERD_LIBS)
$(SIMULATIONS): $(BROKERD_ARCHIVES)
	$(link)

.PHONY: test-mutants test-desktops
test-desktops: $(DESKTOP_SIMULATION) ## hold the release rule to its limits over 10,000 desktop leases
	$(Q)$<

test-mutants: $(SIMULATIONS) ## show that the simulations catch each rule of the core being removed
	$(Q)$(PYTHON) tests/simulation/mutants.py \
		'$(CC) $(BERTH_CPPFLAGS) -std=gnu11 -O2 -w $(BERTH_LDFLAGS)' \
		'$(BROKERD_ARCHIVES) $(BROKERD_LIBS) -ldl -lm' \
		'$(SIMULATION_OBJECTS)' '$(DESKTOP_SIMULATION_OBJECTS)' '$(SHARING_SIMULATION_OBJECTS)'
