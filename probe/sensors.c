#include "probe/sensors.h"

#include <math.h>

/* Sensors answer in about a millisecond. Waiting this long does not make a reading stale. */
#define ANSWER_TIMEOUT_USEC (500 * USEC_PER_MSEC)

void sensors_ask(struct background_call **pending, const struct background_call_type *type,
                 void *query, double ret[static N_SENSORS]) {
    usec_t deadline_usec = 0;

    if (!*pending) {
        (void)background_call_start(type, query, pending);
        deadline_usec = now_usec(CLOCK_MONOTONIC) + ANSWER_TIMEOUT_USEC;
    } else if (type->done)
        type->done(query);

    const double *answer = *pending ? background_call_wait(*pending, deadline_usec) : NULL;
    for (enum sensor sensor = 0; sensor < N_SENSORS; sensor++)
        ret[sensor] = answer ? answer[sensor] : NAN;
    if (answer)
        *pending = background_call_free(*pending);
}
