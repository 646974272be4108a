/* What a kernel may ask of the hardware, on AMD's gfx11 and gfx12 and on NVIDIA's sm_80 and later.
 *
 * This file and tile.h hold every line that differs between them. Both need clang alone: no vendor
 * header and no device library. A wave is 32 lanes and a block is one-dimensional. Whatever
 * exchanges values between lanes must be reached by the whole wave. */
#pragma once

#include <stdint.h>

#include "kernels/gpu/arguments.h"

/* A compiler for the host brings its own meaning of these. */
#if defined(__HIP__) || defined(__CUDA__)
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#ifdef __NVPTX__
#define __launch_bounds__(threads, blocks) __attribute__((launch_bounds(threads, blocks)))
#else
#define __launch_bounds__(threads, blocks) \
    __attribute__((amdgpu_flat_work_group_size(threads, threads)))
#endif
#endif

/* `blocks` is how many must fit on one of NVIDIA's multiprocessors at once, which caps the
 * registers of each. AMD's compiler is left to choose, so that it never has to spill. */
#define KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void
#define DEVICE __device__ inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("nounroll")

template <typename T, int N> using vector = T __attribute__((ext_vector_type(N)));
using half = _Float16;
using f16x2 = vector<half, 2>;
using f16x4 = vector<half, 4>;
using f16x8 = vector<half, 8>;
using f32x2 = vector<float, 2>;
using f32x4 = vector<float, 4>;
using f32x8 = vector<float, 8>;
using u32x2 = vector<uint32_t, 2>;
using u32x4 = vector<uint32_t, 4>;
using u32x8 = vector<uint32_t, 8>;

template <typename To, typename From> DEVICE To bit_cast(From value) {
    return __builtin_bit_cast(To, value);
}

/* Converts each element of a vector. */
template <typename To, typename From> DEVICE To convert(From value) {
    return __builtin_convertvector(value, To);
}

/* One access of T's size, to which the address must be aligned. */
template <typename T> DEVICE T load(const void *address) {
    return *static_cast<const T *>(address);
}

template <typename T> DEVICE void store(void *address, T value) {
    *static_cast<T *>(address) = value;
}

/* The same, in an array of T. */
template <typename T> DEVICE T load_at(const void *array, uint32_t index) {
    return static_cast<const T *>(array)[index];
}

template <typename T> DEVICE void store_at(void *array, uint32_t index, T value) {
    static_cast<T *>(array)[index] = value;
}

template <typename V> DEVICE auto join(V low, V high) {
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
}

DEVICE uint32_t divide_up(uint32_t n, uint32_t divisor) {
    return (n + divisor - 1) / divisor;
}

DEVICE uint32_t round_up(uint32_t n, uint32_t multiple) {
    return divide_up(n, multiple) * multiple;
}

/* Exact while n times the divisor is below 1 << DIVISOR_SHIFT. A shift of 32 would be cheaper, but
 * ptxas 13.0 moves other factors into the high word of a product, which changes its value. */
DEVICE uint32_t quotient(uint32_t n, divisor by) {
    return static_cast<uint32_t>(static_cast<uint64_t>(n) * by.inverse >> DIVISOR_SHIFT);
}

DEVICE uint32_t remainder(uint32_t n, divisor by) {
    return n - quotient(n, by) * by.value;
}

template <typename T> DEVICE T min(T a, T b) {
    return a < b ? a : b;
}

template <typename T> DEVICE T max(T a, T b) {
    return a > b ? a : b;
}

DEVICE float max(float a, float b) {
    return __builtin_fmaxf(a, b);
}

DEVICE float dot(f32x8 a, f32x8 b) {
    float sum = a[0] * b[0];

    UNROLL for (uint32_t i = 1; i < 8; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

DEVICE float add_products(float sum, f32x4 a, f32x4 b) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

DEVICE float largest_magnitude(f32x8 values) {
    float largest = 0;

    UNROLL for (uint32_t i = 0; i < 8; i++) {
        largest = max(largest, __builtin_fabsf(values[i]));
    }
    return largest;
}

constexpr float LOG2_E = 1.44269504F;

/* clang-format off */
#ifdef __NVPTX__

DEVICE uint32_t thread_index() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE uint32_t block_x() { return __nvvm_read_ptx_sreg_ctaid_x(); }
DEVICE uint32_t block_y() { return __nvvm_read_ptx_sreg_ctaid_y(); }
DEVICE uint32_t block_z() { return __nvvm_read_ptx_sreg_ctaid_z(); }
DEVICE float fast_exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }
DEVICE float fast_log2(float x) { return __nvvm_lg2_approx_ftz_f(x); }
DEVICE float fast_reciprocal(float x) { return __nvvm_rcp_approx_ftz_f(x); }
DEVICE float fast_rsqrt(float x) { return __nvvm_rsqrt_approx_ftz_f(x); }

#else

DEVICE uint32_t thread_index() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE uint32_t block_x() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE uint32_t block_y() { return __builtin_amdgcn_workgroup_id_y(); }
DEVICE uint32_t block_z() { return __builtin_amdgcn_workgroup_id_z(); }
DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float fast_log2(float x) { return __builtin_amdgcn_logf(x); }
DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE float fast_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }

#endif
/* clang-format on */

DEVICE uint32_t lane_index() {
    return thread_index() % WAVE_SIZE;
}

DEVICE uint32_t wave_index() {
    return thread_index() / WAVE_SIZE;
}

/* Hides where a value comes from, so that NVIDIA's compiler works with it here and not earlier. */
DEVICE uint32_t afresh(uint32_t value) {
#ifdef __NVPTX__
    asm volatile("" : "+r"(value));
#endif
    return value;
}

/* Tells the compiler that all lanes have this value, so that it uses scalar registers and plain
 * branches for what follows from it. */
DEVICE uint32_t uniform(uint32_t value) {
#ifdef __NVPTX__
    return __nvvm_shfl_sync_idx_i32(~0U, value, 0, WAVE_SIZE - 1);
#else
    return __builtin_amdgcn_readfirstlane(bit_cast<int>(value));
#endif
}

/* Says that an argument points to global memory. The compiler loses track of that where it
 * is chosen among several, and would use flat accesses. */
template <typename T> DEVICE T *in_global(T *pointer) {
#if defined(__HIP__) || defined(__CUDA__)
    using global_pointer = __attribute__((address_space(1))) T *;

    return (T *)reinterpret_cast<global_pointer>(reinterpret_cast<uintptr_t>(pointer));
#else
    return pointer;
#endif
}

/* For what is read only once: it should not push other data out of the caches. */
template <typename T> DEVICE T load_passing(const void *address) {
#ifdef __NVPTX__
    uint32_t r[4];

    if constexpr (sizeof(T) == 16) {
        asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "l"(address));
        return {r[0], r[1], r[2], r[3]};
    } else if constexpr (sizeof(T) == 8) {
        asm volatile("ld.global.cs.v2.u32 {%0, %1}, [%2];" : "=r"(r[0]), "=r"(r[1]) : "l"(address));
        return {r[0], r[1]};
    } else {
        asm volatile("ld.global.cs.u%2 %0, [%1];" : "=r"(r[0]) : "l"(address), "n"(8 * sizeof(T)));
        __builtin_assume(r[0] <= static_cast<T>(~0U));
        return static_cast<T>(r[0]);
    }
#else
    return load<T>(address);
#endif
}

/* Brings the TOUCH_BYTES around a word into the shared cache, without waiting for them. Pass the
 * result to await_touch() later, because on AMD this is a load, which must have a use. */
constexpr uint32_t TOUCH_BYTES = 64;

DEVICE uint32_t touch(const void *word) {
#ifdef __NVPTX__
    asm volatile("prefetch.global.L2 [%0];" : : "l"(word));
    return 0;
#else
    return load<uint32_t>(word);
#endif
}

/* Every thread of the block waits here, and then sees what the others wrote to shared memory before
 * it. It orders nothing in global memory, because on AMD that would invalidate the first cache.
 * Clang 19 still waits here for all loads, so start a fetch after a barrier, not before it. */
DEVICE void block_barrier() {
#ifdef __NVPTX__
    __syncthreads();
#else
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#endif
}

/* No instruction is moved across this. To save registers, AMD's compiler would put a fetch after
 * the arithmetic that it is meant to overlap. */
DEVICE void keep_order() {
#ifndef __NVPTX__
    __builtin_amdgcn_sched_barrier(0);
#endif
}

/* The same for loads alone, and on NVIDIA too. */
DEVICE void keep_load_order() {
#ifdef __NVPTX__
    __nvvm_bar_warp_sync(~0U);
#else
    keep_order();
#endif
}

/* Waits for one fetch, before a branch that may start the next. Past such a branch the compilers
 * cannot tell the two apart, and would wait for both. */
template <typename T> DEVICE void await_fetch([[maybe_unused]] const T &fetched) {
#if defined(__NVPTX__)
    /* One count covers all the loads, so any use that the assembler cannot drop will do. This one
     * would only tick a profiler's counter. */
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0x9e3779b9; @p pmevent 0; }"
                 :
                 : "r"(load<uint32_t>(&fetched)));
#elif defined(__HIP__)
    UNROLL for (uint32_t i = 0; i < sizeof(T) / 4; i++) {
        uint32_t word = load_at<uint32_t>(&fetched, i);

        if (!__builtin_constant_p(word))
            asm volatile("" : : "v"(word));
    }
#endif
}

DEVICE void await_touch([[maybe_unused]] uint32_t touched) {
#ifndef __NVPTX__
    await_fetch(touched);
#endif
}

/* Marks where a fetched word is first needed. AMD's compiler would otherwise wait for it just after
 * the load, to move it to a scalar register or to pack it with another. */
DEVICE uint32_t needed_now(uint32_t fetched) {
#ifdef __HIP__
    asm volatile("" : "+v"(fetched));
#endif
    return fetched;
}

#ifndef __NVPTX__
template <int MASK> DEVICE int shuffle_in_row(int word) {
    constexpr int ROW_XMASK = 0x160;

    return __builtin_amdgcn_update_dpp(0, word, ROW_XMASK + MASK, 0xf, 0xf, true);
}

DEVICE uint32_t swap_rows(uint32_t word) {
    word = __builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xfedcba98, false, true);
#ifdef __HIP__
    /* Clang 19 would move the instruction into a later branch that alone uses its result. There the
     * other lanes are switched off, and give zeros. */
    asm volatile("" : : "v"(word));
#endif
    return word;
}
#endif

/* The 32-bit value that the lane with this one's index XOR `mask` passes. */
template <typename T> DEVICE T shuffle_xor(T value, uint32_t mask) {
#ifdef __NVPTX__
    return bit_cast<T>(__nvvm_shfl_sync_bfly_i32(~0U, bit_cast<int>(value), mask, WAVE_SIZE - 1));
#else
    /* With a constant mask the value can go from register to register, not by way of the LDS. */
    int word = bit_cast<int>(value);
    if (__builtin_constant_p(mask)) {
        switch (mask) {
        case 1:
            return bit_cast<T>(shuffle_in_row<1>(word));
        case 2:
            return bit_cast<T>(shuffle_in_row<2>(word));
        case 4:
            return bit_cast<T>(shuffle_in_row<4>(word));
        case 8:
            return bit_cast<T>(shuffle_in_row<8>(word));
        case 16:
            return bit_cast<T>(swap_rows(word));
        default:
            break;
        }
    }
    int byte_address = static_cast<int>((lane_index() ^ mask) * 4);
    return bit_cast<T>(__builtin_amdgcn_ds_bpermute(byte_address, word));
#endif
}

/* Bit n is what lane n passes. */
DEVICE uint32_t wave_ballot(bool vote) {
#ifdef __NVPTX__
    return __nvvm_vote_ballot_sync(~0U, vote);
#else
    return __builtin_amdgcn_ballot_w32(vote);
#endif
}

/* `sum` plus the dot product of two vectors of four signed bytes. */
DEVICE int dot4(uint32_t a, uint32_t b, int sum) {
#ifdef __NVPTX__
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
#else
    return __builtin_amdgcn_sudot4(true, bit_cast<int>(a), true, bit_cast<int>(b), sum, false);
#endif
}

/* Each byte of `indices`, from 0 to 7, picks one of the eight bytes of `low` and `high`. */
DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t indices) {
#ifdef __NVPTX__
    uint32_t pairs = indices | indices >> 4;
    return __nvvm_prmt(low, high, (pairs & 0xff) | (pairs >> 8 & 0xff00));
#else
    return __builtin_amdgcn_perm(high, low, indices);
#endif
}

/* (word & mask) ^ flips. NVIDIA's compiler would spend two instructions on two constants. */
DEVICE uint32_t mask_and_flip(uint32_t word, uint32_t mask, uint32_t flips) {
#ifdef __NVPTX__
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flips));
    return word;
#else
    return (word & mask) ^ flips;
#endif
}

/* (pair - middle) * scale + offset, where `pair` and the result are the bits of two halves. Clang
 * 19 takes quadratic time over the casts that NVIDIA's code would otherwise need. */
DEVICE uint32_t scale_halves(uint32_t pair, half middle, half scale, half offset) {
#ifdef __NVPTX__
    asm("{ .reg .b32 m, s, o; mov.b32 m, {%1, %1}; mov.b32 s, {%2, %2}; mov.b32 o, {%3, %3};"
        "sub.f16x2 %0, %0, m; fma.rn.f16x2 %0, %0, s, o; }"
        : "+r"(pair)
        : "h"(bit_cast<uint16_t>(middle)), "h"(bit_cast<uint16_t>(scale)),
          "h"(bit_cast<uint16_t>(offset)));
    return pair;
#else
    return bit_cast<uint32_t>((bit_cast<f16x2>(pair) - middle) * scale + offset);
#endif
}

/* The bits of two halves. */
DEVICE uint32_t pack_halves(f32x2 values) {
#ifdef __NVPTX__
    uint32_t pair;

    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(values.x), "f"(values.y));
    return pair;
#else
    return bit_cast<uint32_t>(convert<f16x2>(values));
#endif
}

/* pair * line.x + line.y, where all three are the bits of two halves. */
DEVICE uint32_t apply_line(uint32_t pair, uint32_t line) {
#ifdef __NVPTX__
    asm("{ .reg .b16 x, y; .reg .b32 s, o; mov.b32 {x, y}, %1; mov.b32 s, {x, x};"
        "mov.b32 o, {y, y}; fma.rn.f16x2 %0, %0, s, o; }"
        : "+r"(pair)
        : "r"(line));
    return pair;
#else
    f16x2 both = bit_cast<f16x2>(line);

    return bit_cast<uint32_t>(bit_cast<f16x2>(pair) * both.x + both.y);
#endif
}

/* Looks each nibble up in a table of 16 bytes. The first word of the result is for the bytes' high
 * nibbles, and the second for their low ones. */
DEVICE u32x2 look_up_nibbles(u32x4 table, uint32_t nibbles) {
    uint32_t found[2];

    UNROLL for (uint32_t i = 0; i < 2; i++) {
#ifdef __NVPTX__
        /* Here a selector is four nibbles, so each half of the word gives four bytes. */
        uint32_t indices = (nibbles & 0x77777777) >> 16 * i;
        uint32_t sides = (0x32103210 | (nibbles >> 1 & 0x44444444)) >> 16 * i;

        found[i] = __nvvm_prmt(__nvvm_prmt(table.x, table.y, indices),
                               __nvvm_prmt(table.z, table.w, indices), sides);
#else
        uint32_t moved = i ? nibbles : nibbles >> 4, indices = moved & 0x07070707;

        found[i] =
            pick_bytes(pick_bytes(table.x, table.y, indices), pick_bytes(table.z, table.w, indices),
                       0x03020100 | (moved >> 1 & 0x04040404));
#endif
    }
#ifdef __NVPTX__
    return {pick_bytes(found[0], found[1], 0x07050301), pick_bytes(found[0], found[1], 0x06040200)};
#else
    return {found[0], found[1]};
#endif
}

/* These reduce over each aligned run of LANES lanes, and give the result to all of them. */
template <uint32_t LANES = WAVE_SIZE, typename T> DEVICE T lanes_sum(T value) {
    UNROLL for (uint32_t mask = LANES / 2; mask > 0; mask /= 2) {
        value += shuffle_xor(value, mask);
    }
    return value;
}

template <uint32_t LANES = WAVE_SIZE, typename T> DEVICE T lanes_max(T value) {
    UNROLL for (uint32_t mask = LANES / 2; mask > 0; mask /= 2) {
        value = max(value, shuffle_xor(value, mask));
    }
    return value;
}

DEVICE uint32_t wave_max(uint32_t value) {
#ifdef __NVPTX__
    return __nvvm_redux_sync_umax(value, ~0U);
#else
    return lanes_max(value);
#endif
}
