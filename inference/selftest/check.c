#include "inference/selftest/check.h"

#include <math.h>

void check_compare(struct check *check, const float *found, const float *expected, size_t n) {
    double distance = 0, size = 0;

    for (size_t i = 0; i < n; i++) {
        double difference = (double)found[i] - expected[i];

        distance += difference * difference;
        size += (double)expected[i] * expected[i];
    }
    double deviation = distance == 0 ? 0 : sqrt(distance / size);
    check->deviation = isnan(deviation) ? INFINITY : MAX(check->deviation, deviation);
}
