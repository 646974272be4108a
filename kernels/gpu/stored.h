/* Fetching weights of any type from the layout of layout.h. weights.h decodes them. The two steps
 * are apart so that a kernel can have loads in flight while it computes. */
#pragma once

#include "kernels/gpu/portable.h"

/* Most of the weights in most files are of these types. */
#define IS_COMMON_TYPE(type) ((type) == TENSOR_Q4_K || (type) == TENSOR_Q6_K)

/* Runs function<TYPE>(...) for a type that is known only at run time, and is the same in a wave.
 * The common types come first, since each far jump of the switch waits for the instruction cache.
 */
#define TYPE_CALL(name, function, ...) function<TENSOR_##name>(__VA_ARGS__)
#define TYPE_CASE(name, block, values, ...)           \
    case TENSOR_##name:                               \
        if constexpr (!IS_COMMON_TYPE(TENSOR_##name)) \
            TYPE_CALL(name, __VA_ARGS__);             \
        break;
#define WITH_TYPE(type, ...)                        \
    if ((type) == TENSOR_Q4_K) {                    \
        TYPE_CALL(Q4_K, __VA_ARGS__);               \
    } else if (afresh(type) == TENSOR_Q6_K) {       \
        TYPE_CALL(Q6_K, __VA_ARGS__);               \
    } else {                                        \
        switch (afresh(type)) {                     \
            QUANTIZED_TYPES(TYPE_CASE, __VA_ARGS__) \
            TYPE_CASE(F16, , , __VA_ARGS__)         \
            TYPE_CASE(BF16, , , __VA_ARGS__)        \
            TYPE_CASE(F32, , , __VA_ARGS__)         \
        default:                                    \
            __builtin_unreachable();                \
        }                                           \
    }

template <tensor_type TYPE> constexpr uint32_t PLANE_BYTES[N_PLANES] = {};
#define DEFINE_PLANE_BYTES(name, ...) \
    template <> inline constexpr uint32_t PLANE_BYTES<TENSOR_##name>[N_PLANES] = {__VA_ARGS__};
PLANE_SIZES(DEFINE_PLANE_BYTES)

template <tensor_type TYPE>
constexpr bool HAS_SUPERBLOCKS =
    PLANE_BYTES<TYPE>[PLANE_SHARED] + PLANE_BYTES<TYPE>[PLANE_SCALE] > 0;

/* A group's entry in each plane. What a type does not use costs no register. */
struct stored_group {
    u32x4 values, extra, factors, shared, scale;
};

template <tensor_type TYPE, uint32_t PLANE> DEVICE uint32_t plane_start(uint32_t n_groups) {
    if constexpr (PLANE == 0) {
        return 0;
    } else {
        constexpr uint32_t BYTES = PLANE_BYTES<TYPE>[PLANE - 1];

        return plane_start<TYPE, PLANE - 1>(n_groups) +
               (PLANE > PLANE_SHARED ? n_groups / SUPERBLOCK_GROUPS : n_groups) * BYTES;
    }
}

/* Where in a row the plane's entry for a group is. */
template <tensor_type TYPE, plane PLANE>
DEVICE uint32_t entry_offset(uint32_t n_groups, uint32_t index) {
    constexpr uint32_t BYTES = PLANE_BYTES<TYPE>[PLANE];

    return plane_start<TYPE, PLANE>(n_groups) +
           (PLANE >= PLANE_SHARED ? index / SUPERBLOCK_GROUPS : index) * BYTES;
}

/* A row is a pointer, or else this. With one base for the whole wave, a lane's addresses take it
 * half the registers. */
struct near_row {
    const uint8_t *base;
    uint32_t offset;

    DEVICE const uint8_t *operator+(uint32_t bytes) const {
        return base + (offset + bytes);
    }
};

template <tensor_type TYPE, plane PLANE, auto LOAD = load_at<u32x4>, typename Row>
DEVICE u32x4 fetch_entry(Row row, uint32_t n_groups, uint32_t index) {
    constexpr uint32_t BYTES = PLANE_BYTES<TYPE>[PLANE];
    const uint8_t *address = row + entry_offset<TYPE, PLANE>(n_groups, index);
    u32x4 entry = {};

    if constexpr (BYTES == 16)
        entry = LOAD(address, 0);
    else if constexpr (BYTES == 8)
        entry.xy = load<u32x2>(address);
    else if constexpr (BYTES == 4)
        entry.x = load<uint32_t>(address);
    else if constexpr (BYTES == 2)
        entry.x = load<uint16_t>(address);
    else if constexpr (BYTES == 1)
        entry.x = *address;
    return entry;
}

template <tensor_type TYPE, auto LOAD = load_at<u32x4>, typename Row>
DEVICE stored_group fetch_group(Row row, uint32_t n_groups, uint32_t index) {
    return {
        fetch_entry<TYPE, PLANE_VALUES, LOAD>(row, n_groups, index),
        fetch_entry<TYPE, PLANE_EXTRA, LOAD>(row, n_groups, index),
        fetch_entry<TYPE, PLANE_FACTORS>(row, n_groups, index),
        fetch_entry<TYPE, PLANE_SHARED>(row, n_groups, index),
        fetch_entry<TYPE, PLANE_SCALE>(row, n_groups, index),
    };
}

/* Rows of floats are read in *pieces* of eight values. */
template <tensor_type TYPE, auto LOAD = load_at<u32x4>>
DEVICE stored_group fetch_piece(const uint8_t *row, uint32_t index) {
    stored_group stored = {};

    stored.values = LOAD(row, TYPE == TENSOR_F32 ? 2 * index : index);
    if constexpr (TYPE == TENSOR_F32)
        stored.extra = LOAD(row, 2 * index + 1);
    return stored;
}
