/* The kernels for AVX-512 with VNNI: Ice Lake, Zen 4 and later. */
#ifdef __x86_64__
#define HAVE_AVX512 1
#include "kernels/cpu/x86/set.h"

const struct cpu_kernels cpu_kernels_avx512 = X86_KERNELS("avx512");
#endif
