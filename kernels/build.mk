# Each kernels/gpu/*.hip is compiled once for each target, by clang alone, and embedded.
include kernels/toolchain.mk

# $(call remember,TEXT) is a recipe that rewrites its file only when the text has changed.
remember = @mkdir -p $(@D); echo '$1' | cmp -s - $@ || echo '$1' >$@
.PHONY: FORCE
$(GPU_BUILD)/kernels/compiler: FORCE
	$(call remember,$(HIP_CLANG) $(HIPFLAGS))
$(GPU_BUILD)/kernels/images: FORCE
	$(call remember,$(GPU_IMAGES))

define amd_rule
$(GPU_BUILD)/kernels/$1/%.co: kernels/gpu/%.hip $(GPU_BUILD)/kernels/compiler
	$$(call say,HIP)
	@mkdir -p $$(@D)
	$(Q)$(HIP_CLANG) $(AMD_FLAGS) $(HIPFLAGS) --offload-arch=$1 --no-gpu-bundle-output \
		-MMD -MP -MT $$@ -MF $$@.d -o $$@ $$<
endef
$(foreach target,$(AMD_BUILT),$(eval $(call amd_rule,$(target))))

$(GPU_BUILD)/kernels/$(PTX_TARGET)/%.ptx: kernels/gpu/%.hip $(GPU_BUILD)/kernels/compiler
	$(call say,PTX)
	@mkdir -p $(@D)
	$(Q)$(HIP_CLANG) $(PTX_FLAGS) $(HIPFLAGS) -MMD -MP -MT $@ -MF $@.d -S -o $@ $<

define cubin_rule
$(GPU_BUILD)/kernels/$1/%.cubin: $(GPU_BUILD)/kernels/$(PTX_TARGET)/%.ptx
	$$(call say,PTXAS)
	@mkdir -p $$(@D)
	$(Q)$(PTXAS) -arch=$1 -o $$@ $$<
endef
$(foreach target,$(CUBIN_BUILT),$(eval $(call cubin_rule,$(target))))

$(GPU_BUILD)/kernels/embedded.c: scripts/embed-kernels $(GPU_BUILD)/kernels/images $(GPU_IMAGES)
	$(if $(HIP_CLANG),,@echo 'No HIP compiler (ROCm, or clang 19 with lld): the worker will use the CPU.')
	$(if $(strip $(AMDGPU_TARGETS_UNKNOWN)), \
		@echo '$(HIP_CLANG) is too old for $(strip $(AMDGPU_TARGETS_UNKNOWN)): left out.')
	$(Q)$< '$(AMD_BUILT)' '$(strip $(CUBIN_BUILT) $(PTX_BUILT))' $(GPU_IMAGES) >$@

$(call archives,kernels): $(call objects,$(call sources,kernels) $(GPU_BUILD)/kernels/embedded.c)

tidy/%.hip: TIDY_FLAGS = $(AMD_FLAGS) --offload-arch=gfx1151

.PHONY: check-kernels
check-kernels: $(GPU_BUILD)/kernels/embedded.c ## check the AMD code of every kernel, for every target
	$(Q)scripts/check-kernels '$(HIP_CLANG)' $(<D) $(AMDGPU_TARGETS_SUPPORTED)

-include $(wildcard $(GPU_BUILD)/kernels/*/*.d $(GPU_BUILD)/waves/*/*.d)
