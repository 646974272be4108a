$(call archives,brokerd): $(BUILD)/obj/brokerd/http/dashboard.o

$(BUILD)/obj/brokerd/http/dashboard.o: brokerd/http/dashboard.S $(wildcard brokerd/http/dashboard/*)
	$(call say,AS)
	@mkdir -p $(@D)
	$(Q)$(CC) -c -o $@ $<
