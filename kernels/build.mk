# Each kernels/gpu/*.hip is compiled once for each target, by clang alone, and embedded.
include kernels/toolchain.mk

# $(call remember,TEXT) is a recipe that rewrites its file only when the text has changed.
remember = @mkdir -p $(@D); echo '$1' | cmp -s - $@ || echo '$1' >$@
.PHONY: FORCE
$(BUILD)/kernels/compiler: FORCE
	$(call remember,$(HIP_CLANG) $(HIPFLAGS))
$(BUILD)/kernels/images: FORCE
	$(call remember,$(GPU_IMAGES))

define amd_rule
$(BUILD)/kernels/$1/%.co: kernels/gpu/%.hip $(BUILD)/kernels/compiler
	$$(call say,HIP)
	@mkdir -p $$(@D)
	$(Q)$(HIP_CLANG) $(AMD_FLAGS) $(HIPFLAGS) --offload-arch=$1 --no-gpu-bundle-output \
		-MMD -MP -MT $$@ -MF $$@.d -o $$@ $$<
endef
$(foreach target,$(AMD_BUILT),$(eval $(call amd_rule,$(target))))

$(BUILD)/kernels/$(PTX_TARGET)/%.ptx: kernels/gpu/%.hip $(BUILD)/kernels/compiler
	$(call say,PTX)
	@mkdir -p $(@D)
	$(Q)$(HIP_CLANG) $(PTX_FLAGS) $(HIPFLAGS) -MMD -MP -MT $@ -MF $@.d -S -o $@ $<

define cubin_rule
$(BUILD)/kernels/$1/%.cubin: $(BUILD)/kernels/$(PTX_TARGET)/%.ptx
	$$(call say,PTXAS)
	@mkdir -p $$(@D)
	$(Q)$(PTXAS) -arch=$1 -o $$@ $$<
endef
$(foreach target,$(CUBIN_BUILT),$(eval $(call cubin_rule,$(target))))

$(BUILD)/kernels/embedded.c: scripts/embed-kernels $(BUILD)/kernels/images $(GPU_IMAGES)
	$(if $(HIP_CLANG),,@echo 'No HIP compiler (ROCm, or clang 19 with lld): the worker will use the CPU.')
	$(Q)$< '$(AMD_BUILT)' '$(strip $(CUBIN_BUILT) $(PTX_BUILT))' $(GPU_IMAGES) >$@

$(call archives,kernels): $(call objects,$(call sources,kernels) $(BUILD)/kernels/embedded.c)

tidy/%.hip: TIDY_FLAGS = $(AMD_FLAGS) --offload-arch=gfx1151
