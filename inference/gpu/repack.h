/* Rewrites a matrix's rows from the file's blocks into the layout that the kernels read. */
#pragma once

#include "common/macro.h"
#include "kernels/gpu/layout.h"

uint32_t packed_row_bytes(enum tensor_type type, uint32_t columns);

/* Writes every byte of `to`, which is aligned to 16 bytes. `from` may have any alignment. */
void repack_rows(enum tensor_type type, uint32_t columns, const void *from, void *to,
                 size_t n_rows);
