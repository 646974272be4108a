#include "probe/reader.h"

#include "common/text.h"
#include "probe/discover.h"
#include "probe/vendors.h"

/* Reading a sensor asks the card's firmware, which can take seconds when it is in trouble. After
 * each read, sensors are left alone for many times as long as it took, so that they do not delay
 * the memory readings. */
#define SENSOR_REST_FACTOR 20
#define SENSOR_REST_MAX_USEC USEC_PER_MINUTE

int card_reader_new(const struct probe *probe, const struct card *card, struct card_reader **ret) {
    const struct vendor_ops *ops = vendor_ops(card->vendor);

    struct card_reader *reader = calloc(1, ops->reader_size);
    if (!reader)
        return -ENOMEM;

    *reader = (struct card_reader){.ops = ops, .probe = *probe, .card = *card};
    *ret = reader;
    return 0;
}

struct card_reader *card_reader_free(struct card_reader *reader) {
    if (reader)
        reader->ops->reader_done(reader);
    free(reader);
    return NULL;
}

static void read_sensors(struct card_reader *reader, bool refresh, struct reading *reading) {
    usec_t began_usec = now_usec(CLOCK_MONOTONIC);

    if (reading->suspended)
        reader->sensors_usec = 0;
    else if (refresh && began_usec >= reader->next_sensors_usec &&
             reader->ops->read_sensors(reader)) {
        reader->sensors_usec = now_usec(CLOCK_MONOTONIC);
        usec_t rest_usec = SENSOR_REST_FACTOR * (reader->sensors_usec - began_usec);
        reader->next_sensors_usec = reader->sensors_usec + MIN(rest_usec, SENSOR_REST_MAX_USEC);
    }
    if (reader->sensors_usec > 0)
        memcpy(reading->sensors, reader->sensors, sizeof(reading->sensors));
}

/* After a VFIO hold, a new reader may start before discovery has noticed that the card is on
 * another driver. So a reader checks the driver until it has once found the right one. */
static int check_bound(struct card_reader *reader, struct error *error) {
    if (!reader->bound && probe_card_state(&reader->probe, &reader->card) != CARD_PRESENT)
        return error_set(error, ENODEV, "%s is not on its driver", reader->card.address);
    reader->bound = true;
    return 0;
}

void card_reader_read(struct card_reader *reader, const struct read_request *request,
                      struct reading *ret) {
    usec_t began_usec = now_usec(CLOCK_MONOTONIC);
    struct error error;

    reading_init(ret);
    ret->began_usec = began_usec;
    int r = check_bound(reader, &error) ?: reader->ops->read(reader, request, ret, &error);
    if (r < 0) {
        reading_done(ret);
        ret->began_usec = began_usec;
        ret->result = r;
        ret->error = error;
    } else
        read_sensors(reader, request->sensors, ret);
    host_read(&reader->probe.sysroot, &reader->probe.host, &reader->pool_estimate,
              ret->pools[POOL_GTT].used_bytes, &ret->host);
}

bool card_reader_search_due(const struct card_reader *reader) {
    return reader->ops->search_due && reader->ops->search_due(reader);
}

bool card_reader_search(struct card_reader *reader) {
    return !reader->ops->search || reader->ops->search(reader);
}
