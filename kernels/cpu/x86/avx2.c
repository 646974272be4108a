/* The kernels for AVX2 with FMA and F16C: Haswell, Zen and later. */
#ifdef __x86_64__
#define HAVE_AVX512 0
#include "kernels/cpu/x86/set.h"

const struct cpu_kernels cpu_kernels_avx2 = X86_KERNELS("avx2");
#endif
