/* What the probe needs from each vendor. */
#pragma once

#include "probe/card-list.h"
#include "probe/probe.h"
#include "probe/sys/pool-estimate.h"

/* The first member of each vendor's own reader struct. */
struct card_reader {
    const struct vendor_ops *ops;
    struct probe probe;
    struct card card;
    struct pool_estimate pool_estimate;
    bool bound; /* the card has been seen on its driver since this reader was made */
    double sensors[N_SENSORS];
    usec_t sensors_usec;      /* when they were read; 0 while they are unknown */
    usec_t next_sensors_usec; /* not again before this */
};

struct vendor_ops {
    unsigned pci_vendor_id;
    const char *driver;

    /* Completes the vendor's cards in the list, which so far say only what sysfs does, and may add
     * or remove some. A card that it would not schedule by default gets its reason. */
    int (*identify)(const struct probe *probe, const struct card_list *previous,
                    struct card_list *list);

    size_t reader_size; /* of the struct that starts with a card_reader; it is zeroed */
    void (*reader_done)(struct card_reader *reader);
    /* Fills everything but the time, the sensors and the host. An error discards the reading. */
    int (*read)(struct card_reader *reader, const struct read_request *request,
                struct reading *reading, struct error *error);
    /* Called after a good reading of a card that is awake. False if it kept the last figures. */
    bool (*read_sensors)(struct card_reader *reader);
    /* Both are NULL if the driver lists its clients, so that /proc need not be searched. */
    bool (*search_due)(const struct card_reader *reader);
    bool (*search)(struct card_reader *reader);
};
