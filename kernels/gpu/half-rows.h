/* Where the values of a struct half_rows lie. A *piece* is eight of them, with the middle two of
 * each four swapped, which is the order that weights unpack in most cheaply. */
#pragma once

#include "kernels/gpu/portable.h"

DEVICE f16x8 swap_middles(f16x8 piece) {
    return __builtin_shufflevector(piece, piece, 0, 2, 1, 3, 4, 6, 5, 7);
}

/* Where interleaved half_rows have a row's first piece, and from there piece i of a group. Both are
 * counted in pieces. */
DEVICE uint32_t interleaved_row(const half_rows &rows, uint32_t row) {
    return row / FEW_BUNDLE * FEW_BUNDLE * (rows.stride / 8) + row % FEW_BUNDLE * 4;
}

DEVICE uint32_t interleaved_piece(uint32_t group, uint32_t i) {
    return (group / 4 * 4 + i) * 4 * FEW_BUNDLE + group % 4;
}

DEVICE uint32_t place_of_piece(const half_rows &rows, uint32_t row, uint32_t piece) {
    uint32_t interleaved = interleaved_row(rows, row) + interleaved_piece(piece / 4, piece % 4);
    uint32_t plain = row * (rows.stride / 8) + piece;

    return rows.interleaved ? interleaved : plain;
}

/* Drops a piece that is past the row's end. */
DEVICE void store_piece(const half_rows &rows, uint32_t row, uint32_t piece, f32x8 values) {
    if (piece * 8 < rows.stride)
        store_at(rows.values, place_of_piece(rows, row, piece),
                 swap_middles(convert<f16x8>(values)));
}

DEVICE uint32_t place_of_half(const half_rows &rows, uint32_t row, uint32_t column) {
    uint32_t within = (column & 4) | (column & 1) << 1 | (column & 2) >> 1;

    return 8 * place_of_piece(rows, row, column / 8) + within;
}
