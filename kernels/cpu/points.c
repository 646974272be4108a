#include "kernels/cpu/points.h"

#include "kernels/grids.h"

const uint64_t grid_iq1[] = {GRID_IQ1};
const uint64_t grid_iq2_xxs[] = {GRID_IQ2_XXS};
const uint64_t grid_iq2_xs[] = {GRID_IQ2_XS};
const uint64_t grid_iq2_s[] = {GRID_IQ2_S};
const uint32_t grid_iq3_xxs[] = {GRID_IQ3_XXS};
const uint32_t grid_iq3_s[] = {GRID_IQ3_S};
