/* Fetching weights of any type from the layout of layout.h. weights.h decodes them. The two steps
 * are apart so that a kernel can have loads in flight while it computes. */
#pragma once

#include "kernels/gpu/portable.h"

/* Runs function<TYPE>(...) for a type that is known only at run time, and is the same in a wave.
 * The common types come first, since each far jump of the switch waits for the instruction cache.
 */
#define TYPE_CALL(name, function, ...) function<TENSOR_##name>(__VA_ARGS__)
#define TYPE_CASE(name, block, values, ...)           \
    case TENSOR_##name:                               \
        if constexpr (!IS_COMMON_TYPE(TENSOR_##name)) \
            TYPE_CALL(name, __VA_ARGS__);             \
        break;
#define WITH_TYPE(type, ...) WITH_TYPE_OF(false, type, __VA_ARGS__)
/* If `common`, the type is known to be one of those, and the others get no code. */
#define WITH_TYPE_OF(common, type, ...)                   \
    if ((type) == TENSOR_Q4_K) {                          \
        TYPE_CALL(Q4_K, __VA_ARGS__);                     \
    } else if ((common) || afresh(type) == TENSOR_Q6_K) { \
        TYPE_CALL(Q6_K, __VA_ARGS__);                     \
    } else if constexpr (!(common)) {                     \
        switch (afresh(type)) {                           \
            QUANTIZED_TYPES(TYPE_CASE, __VA_ARGS__)       \
            TYPE_CASE(F16, , , __VA_ARGS__)               \
            TYPE_CASE(BF16, , , __VA_ARGS__)              \
            TYPE_CASE(F32, , , __VA_ARGS__)               \
        default:                                          \
            __builtin_unreachable();                      \
        }                                                 \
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

/* Weights that are PASSING are read only once in a launch. */
template <typename T, bool PASSING> DEVICE T load_entry(const uint8_t *address) {
    return PASSING ? load_passing<T>(address) : load<T>(address);
}

template <tensor_type TYPE, plane PLANE, bool PASSING = false, typename Row>
DEVICE u32x4 fetch_entry(Row row, uint32_t n_groups, uint32_t index) {
    constexpr uint32_t BYTES = PLANE_BYTES<TYPE>[PLANE];
    const uint8_t *address = row + entry_offset<TYPE, PLANE>(n_groups, index);
    u32x4 entry = {};

    if constexpr (BYTES == 16)
        entry = load_entry<u32x4, PASSING>(address);
    else if constexpr (BYTES == 8)
        entry.xy = load_entry<u32x2, PASSING>(address);
    else if constexpr (BYTES == 4)
        entry.x = load_entry<uint32_t, PASSING>(address);
    else if constexpr (BYTES == 2)
        entry.x = load_entry<uint16_t, PASSING>(address);
    else if constexpr (BYTES == 1)
        entry.x = load_entry<uint8_t, PASSING>(address);
    return entry;
}

template <tensor_type TYPE, bool PASSING = false, typename Row>
DEVICE stored_group fetch_group(Row row, uint32_t n_groups, uint32_t index) {
    return {
        fetch_entry<TYPE, PLANE_VALUES, PASSING>(row, n_groups, index),
        fetch_entry<TYPE, PLANE_EXTRA, PASSING>(row, n_groups, index),
        fetch_entry<TYPE, PLANE_FACTORS, PASSING>(row, n_groups, index),
        fetch_entry<TYPE, PLANE_SHARED, PASSING>(row, n_groups, index),
        fetch_entry<TYPE, PLANE_SCALE, PASSING>(row, n_groups, index),
    };
}

/* Rows of floats are read in *pieces* of eight values. */
template <tensor_type TYPE, bool PASSING = false>
DEVICE stored_group fetch_piece(const uint8_t *row, uint32_t index) {
    const uint8_t *address = row + static_cast<uint64_t>(index) * (TYPE == TENSOR_F32 ? 32 : 16);
    stored_group stored = {};

    stored.values = load_entry<u32x4, PASSING>(address);
    if constexpr (TYPE == TENSOR_F32)
        stored.extra = load_entry<u32x4, PASSING>(address + 16);
    return stored;
}
