# Finds the GPU compilers, and works out what they can build.
#   HIP_CLANG=PATH        the compiler; empty builds no GPU code. Else it is searched for
#   AMDGPU_TARGETS='...'  empty builds no AMD code
#   CUDA_TARGETS='...'    what $(PTXAS) compiles ahead; other NVIDIA GPUs compile PTX on first use
#   HIPFLAGS='...'        in place of -O3
#   GPU_BUILD=FOLDER      another build's folder, to share its kernels: SANITIZE leaves them alone

ifndef AMDGPU_TARGETS_SUPPORTED

AMDGPU_TARGETS_SUPPORTED := gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1200 gfx1201
HIPFLAGS ?= -O3
GPU_BUILD ?= $(BUILD)
PTXAS ?= $(firstword $(shell command -v ptxas) $(wildcard $(or $(CUDA_PATH),/usr/local/cuda)/bin/ptxas))

# ROCm's tools and CMake part their lists with commas or semicolons.
comma := ,
target_list = $(sort $(subst ;, ,$(subst $(comma), ,$1)))

ifeq ($(origin HIP_CLANG),undefined)
HIP_FOUND := $(shell HIP_CLANG_PATH='$(HIP_CLANG_PATH)' ROCM_PATH='$(ROCM_PATH)' \
	scripts/find-hip-compiler \
	$(or $(call target_list,$(AMDGPU_TARGETS)),$(AMDGPU_TARGETS_SUPPORTED)))
HIP_CLANG := $(firstword $(HIP_FOUND))
# An older compiler builds what it can, unless the list is the user's.
AMDGPU_TARGETS_UNKNOWN := $(if $(HIP_CLANG),$(if $(filter undefined,$(origin AMDGPU_TARGETS)), \
	$(filter-out $(HIP_FOUND),$(AMDGPU_TARGETS_SUPPORTED))))
endif
# A target takes half a minute to build. So `make test` alone builds the two that it runs, and
# keeps any others that are there already. Any other goal builds them all.
ifeq ($(MAKECMDGOALS),test)
AMDGPU_TARGETS ?= $(filter-out $(AMDGPU_TARGETS_UNKNOWN), \
	gfx1151 gfx1201 $(notdir $(wildcard $(GPU_BUILD)/kernels/gfx*)))
CUDA_TARGETS ?= $(notdir $(wildcard $(GPU_BUILD)/kernels/sm_*))
export AMDGPU_TARGETS CUDA_TARGETS
endif
CUDA_TARGETS ?= sm_90
AMDGPU_TARGETS ?= $(filter-out $(AMDGPU_TARGETS_UNKNOWN),$(AMDGPU_TARGETS_SUPPORTED))

PTX_TARGET := compute_80
ifneq ($(HIP_CLANG),)
AMD_BUILT := $(call target_list,$(AMDGPU_TARGETS))
PTX_BUILT := $(if $(shell $(HIP_CLANG) --print-targets | grep nvptx64),$(PTX_TARGET))
CUBIN_BUILT := $(if $(and $(PTX_BUILT),$(PTXAS)),$(filter \
	$(shell $(PTXAS) --help | grep -o 'sm_[0-9]*'),$(call target_list,$(CUDA_TARGETS))))
endif

GPU_SOURCES := $(sort $(wildcard kernels/gpu/*.hip))
# $(call gpu_images,TARGETS,SUFFIX)
gpu_images = $(foreach target,$1,$(GPU_SOURCES:kernels/gpu/%.hip=$(GPU_BUILD)/kernels/$(target)/%$2))
GPU_IMAGES := $(call gpu_images,$(AMD_BUILT),.co) $(call gpu_images,$(PTX_BUILT),.ptx) \
	$(call gpu_images,$(CUBIN_BUILT),.cubin)

GPU_LANGUAGE := -std=c++17 -I. -ffreestanding -fno-strict-aliasing -Wall -Wextra -Wshadow \
	$(if $(WERROR),-Werror)
GPU_FLAGS := $(GPU_LANGUAGE) -nogpulib -nogpuinc --cuda-device-only
# Every runtime since ROCm 5.3 loads version 5, and a newer clang would write 6.
AMD_FLAGS := -x hip $(GPU_FLAGS) -mcode-object-version=5
# An installed toolkit is kept out of it, or its version would decide the PTX's.
PTX_FLAGS := -x cuda $(GPU_FLAGS) --cuda-gpu-arch=$(PTX_TARGET:compute_%=sm_%) \
	--cuda-feature=+ptx78 --cuda-path=/nonexistent

endif
