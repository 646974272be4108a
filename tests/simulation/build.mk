SIMULATION := $(BUILD)/fixtures/berth-simulation
SIMULATION_INPUTS := $(call objects,$(wildcard tests/simulation/*.c)) $(BROKERD_ARCHIVES)

fixtures: $(SIMULATION)
$(SIMULATION): $(SIMULATION_INPUTS)
	$(link)
$(SIMULATION): LIBS += $(BROKERD_LIBS)

.PHONY: test-mutants
test-mutants: $(SIMULATION) ## show that the simulation catches each rule of the core being removed
	$(Q)$(PYTHON) tests/simulation/mutants.py \
		'$(CC) $(BERTH_CPPFLAGS) -std=gnu11 -O2 -w $(BERTH_LDFLAGS)' \
		'$(SIMULATION_INPUTS) $(BROKERD_LIBS) -ldl -lm'
