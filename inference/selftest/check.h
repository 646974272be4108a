/* The result of one check of a GPU against the CPU. */
#pragma once

#include "common/error.h"

enum verdict {
    VERDICT_PASSED,
    VERDICT_FAILED,
    VERDICT_SKIPPED,
};

struct check {
    char name[64];
    enum verdict verdict;
    /* The deviation is the distance from the CPU's result, divided by that result's length. A check
     * fails if it is over the tolerance. */
    double deviation, tolerance;
    struct error detail; /* why the check failed or was skipped */
};

/* Raises the check's deviation to that of these values. A NaN makes it infinite. */
void check_compare(struct check *check, const float *found, const float *expected, size_t n);
