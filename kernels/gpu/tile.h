/* Products of 16 x 16 tiles of halves, on the matrix units: WMMA on gfx11 and gfx12, mma on NVIDIA.
 *
 * A wave holds a tile between its lanes, each of the three in its own way. A lane has eight
 * elements of a sum, which lie in TILE_LANE_ROWS of its rows. All lanes must make every call. */
#pragma once

#include "kernels/gpu/portable.h"

constexpr uint32_t TILE = 16;
/* Added to the length of a row in shared memory, it puts neighbouring rows in different banks. */
constexpr uint32_t TILE_PADDING = 8;

using tile_sum = f32x8;
using f16x16 = vector<half, 16>;

/* An operand that comes from registers, not from shared memory. TILE_ROW_LANES lanes share each of
 * its 16 rows, and each has 16 columns of tile_row(r) in rows[r]. They may be any columns, if all
 * lanes with the same tile_row_lane() have the same ones, in both operands. */
template <uint32_t N> struct strip_of {
    u32x8 rows[N]; /* the halves' bits */
};

#ifdef __NVPTX__

using tile = u32x4;
constexpr uint32_t TILE_LANE_ROWS = 2, TILE_ROW_LANES = 4;
using strip = strip_of<TILE_LANE_ROWS>;

DEVICE uint32_t tile_row_lane() {
    return lane_index() % 4;
}

/* Which of the lane's rows an element is in. */
DEVICE uint32_t tile_lane_row(uint32_t element) {
    return element / 2 % 2;
}

DEVICE uint32_t tile_row(uint32_t lane_row) {
    return lane_index() / 4 + 8 * lane_row;
}

DEVICE uint32_t tile_column(uint32_t element) {
    return lane_index() % 4 * 2 + element % 2 + element / 4 * 8;
}

/* These reduce over the lanes that share a row. */
DEVICE float tile_row_max(float value) {
    return lanes_max<4>(value);
}

DEVICE float tile_row_sum(float value) {
    return lanes_sum<4>(value);
}

DEVICE tile load_quarters(const half *row) {
    auto address = static_cast<uint32_t>(
        reinterpret_cast<uintptr_t>((const __attribute__((address_space(3))) half *)row));
    uint32_t r[4];

    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
    return {r[0], r[1], r[2], r[3]};
}

/* From shared memory, in rows of `stride` halves that are aligned to 16 bytes. */
DEVICE tile tile_load_left(const half *corner, uint32_t stride) {
    return load_quarters(corner + (lane_index() % 16 * stride + lane_index() / 16 * 8));
}

DEVICE tile tile_load_right(const half *corner, uint32_t stride) {
    uint32_t row = lane_index() % 8 + lane_index() / 16 * 8;

    return load_quarters(corner + (row * stride + lane_index() / 8 % 2 * 8));
}

DEVICE f32x4 multiply_half_tile(f32x4 sum, tile left, u32x2 right) {
    float s[4] = {sum.x, sum.y, sum.z, sum.w};

    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y));
    return {s[0], s[1], s[2], s[3]};
}

/* sum[i][j] + the dot product of row i of `left` and row j of `right`. */
DEVICE tile_sum tile_multiply(tile_sum sum, tile left, tile right) {
    return join(multiply_half_tile(sum.lo, left, right.lo),
                multiply_half_tile(sum.hi, left, right.hi));
}

/* Rounds a sum, to be the left side of another product. */
DEVICE tile tile_from_sum(tile_sum sum) {
    return bit_cast<tile>(convert<f16x8>(sum));
}

DEVICE tile_sum tile_multiply_strips(tile_sum sum, const strip &left, const strip &right) {
    UNROLL for (uint32_t k = 0; k < 8; k += 2) {
        u32x8 a = left.rows[0], b = left.rows[1], x = right.rows[0], y = right.rows[1];

        sum = tile_multiply(sum, tile{a[k], b[k], a[k + 1], b[k + 1]},
                            tile{x[k], x[k + 1], y[k], y[k + 1]});
    }
    return sum;
}

#else

/* WMMA leaves each lane a column of its product. Swapping the operands makes that a row. */
constexpr uint32_t TILE_LANE_ROWS = 1;
using strip = strip_of<TILE_LANE_ROWS>;

DEVICE uint32_t tile_lane_row(uint32_t) {
    return 0;
}

DEVICE uint32_t tile_row(uint32_t) {
    return lane_index() % 16;
}

DEVICE float tile_row_max(float value) {
    return max(value, shuffle_xor(value, 16));
}

DEVICE float tile_row_sum(float value) {
    return value + shuffle_xor(value, 16);
}

#ifdef __GFX12__

/* Lanes n and n + 16 have a half of row n each. */
using tile = f16x8;
constexpr uint32_t TILE_ROW_LANES = 2;

DEVICE uint32_t tile_column(uint32_t element) {
    return lane_index() / 16 * 8 + element;
}

DEVICE tile tile_load_left(const half *corner, uint32_t stride) {
    return load<f16x8>(corner + (lane_index() % 16 * stride + lane_index() / 16 * 8));
}

DEVICE tile_sum tile_multiply(tile_sum sum, tile left, tile right) {
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(right, left, sum);
}

DEVICE tile tile_from_sum(tile_sum sum) {
    return convert<f16x8>(sum);
}

DEVICE tile_sum tile_multiply_strips(tile_sum sum, const strip &left, const strip &right) {
    auto a = bit_cast<f16x16>(left.rows[0]), b = bit_cast<f16x16>(right.rows[0]);

    return tile_multiply(tile_multiply(sum, a.lo, b.lo), a.hi, b.hi);
}

#else

/* Lanes n and n + 16 both have all of row n of an operand, and alternate columns of a sum. */
using tile = f16x16;
constexpr uint32_t TILE_ROW_LANES = 1;

DEVICE uint32_t tile_column(uint32_t element) {
    return 2 * element + lane_index() / 16;
}

DEVICE tile tile_load_left(const half *corner, uint32_t stride) {
    const half *row = corner + static_cast<uint32_t>(lane_index() % 16 * stride);
    tile loaded;

    loaded.lo = load<f16x8>(row);
    loaded.hi = load<f16x8>(row + 8);
    return loaded;
}

DEVICE tile_sum tile_multiply(tile_sum sum, tile left, tile right) {
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(right, left, sum);
}

DEVICE tile tile_from_sum(tile_sum sum) {
    u32x4 mine = bit_cast<u32x4>(convert<f16x8>(sum)), other;
    tile rounded;

    UNROLL for (uint32_t i = 0; i < 4; i++) {
        other[i] = shuffle_xor<uint32_t>(mine[i], 16);
    }
    rounded.even = bit_cast<f16x8>(lane_index() < 16 ? mine : other);
    rounded.odd = bit_cast<f16x8>(lane_index() < 16 ? other : mine);
    return rounded;
}

DEVICE tile_sum tile_multiply_strips(tile_sum sum, const strip &left, const strip &right) {
    return tile_multiply(sum, bit_cast<tile>(left.rows[0]), bit_cast<tile>(right.rows[0]));
}

#endif

DEVICE uint32_t tile_row_lane() {
    return lane_index() / 16 % TILE_ROW_LANES;
}

DEVICE tile tile_load_right(const half *corner, uint32_t stride) {
    return tile_load_left(corner, stride);
}

#endif
