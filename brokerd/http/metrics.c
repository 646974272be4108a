#include "brokerd/http/metrics.h"

#include <inttypes.h>
#include <math.h>

#include "brokerd/http/health.h"
#include "common/text.h"

/* A handoff takes milliseconds and a training run takes hours; one scale has to span both. */
static const double bucket_seconds[HISTOGRAM_BUCKETS] = {0.001, 0.005, 0.025, 0.1, 0.5,  2,
                                                         10,    30,    120,   600, 3600, 21600};

static const char *const lease_states[] = {"active", "draining", "parked", "releasing", "stuck"};

static const struct pool {
    const char *name;
    const char *key_prefix; /* of its fields in the status object */
} pools[] = {{"vram", ""}, {"gtt", "gtt_"}};

/* A metric that is one field of the status object. */
struct field_metric {
    const char *name; /* NULL ends a table */
    const char *key;
    const char *help;
};

static const struct field_metric host_metrics[] = {
    {"host_memory_total_bytes", "ram_total", "Host RAM."},
    {"host_headroom_bytes", "ram_available", "Host RAM that a job could take."},
    {"host_machine_headroom_bytes", "ram_machine_available",
     "In an LXC container, the whole machine's headroom, which GTT draws on."},
    {"host_cma_bytes", "ram_cma", "Available RAM in CMA pageblocks, which is no headroom."},
    {"host_ttm_pool_bytes", "ram_ttm_pool", "Headroom that lies in TTM's page pool."},
    {"host_zfs_cache_bytes", "ram_zfs_cache", "Headroom that lies in ZFS's cache."},
    {"host_headroom_floor_bytes", "ram_floor", "Headroom under which APU leases wait."},
    {"host_memory_pressure_percent", "pressure", "Memory PSI, some avg10."},
    {0},
};

static const struct field_metric pool_metrics[] = {
    {"pool_total_bytes", "total", "Size of a pool. For GTT, a ceiling on host RAM."},
    {"pool_used_bytes", "used", "What the driver counts as used."},
    {"pool_baseline_bytes", "baseline", "Use that no client explains."},
    {"pool_drift_bytes", "drift", "Net rise of the baseline over back-to-back leases."},
    {"pool_carried_bytes", "carried", "Losses that leases were excused under doubt."},
    {"pool_leased_bytes", "leased", "What the members of leases hold."},
    {"pool_residual_bytes", "residual", "What ended leases have not given back."},
    {0},
};

static const struct field_metric counter_metrics[] = {
    {"grants_total", "grants", "Leases granted."},
    {"contested_grants_total", "contested_grants", "Leases granted over a stowaway."},
    {"drains_total", "drains", "Holders asked to give up a card."},
    {"stuck_total", "stuck_caught", "Leases whose memory outstayed the grace."},
    {"stowaways_total", "squatters_caught", "GPU processes seen outside every lease."},
    {0},
};

static void histogram_observe(struct histogram *histogram, double seconds) {
    if (isnan(seconds))
        return;

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        histogram->buckets[i] += seconds <= bucket_seconds[i];
    histogram->count++;
    histogram->sum_seconds += seconds;
}

void lease_times_observe(struct lease_times *times, const cJSON *record) {
    histogram_observe(&times->waited, json_get_double(record, "waited_seconds", NAN));
    histogram_observe(&times->held, json_get_double(record, "held_seconds", NAN));
    histogram_observe(&times->release, json_get_double(record, "release_seconds", NAN));
}

/* Writes the samples of one metric at a time. */
struct writer {
    struct buffer *out;
    const char *name;
};

static void begin(struct writer *writer, const char *name, const char *type, const char *help) {
    writer->name = name;
    buffer_printf(writer->out, "# HELP berth_%s %s\n# TYPE berth_%s %s\n", name, help, name, type);
}

static void write_label(struct buffer *out, const char *name, const char *value) {
    buffer_printf(out, "%s=\"", name);
    for (const char *c = value; *c; c++) {
        if (strchr("\\\"\n", *c))
            buffer_putc(out, '\\');
        buffer_append(out, *c == '\n' ? "n" : c, 1);
    }
    buffer_putc(out, '"');
}

/* `labels` is name, value, name, value, NULL. An unknown figure has no sample: it is not zero. */
static void sample(struct writer *writer, double value, const char *const *labels) {
    if (isnan(value))
        return;

    buffer_printf(writer->out, "berth_%s", writer->name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        buffer_putc(writer->out, i == 0 ? '{' : ',');
        write_label(writer->out, labels[i], labels[i + 1]);
    }
    buffer_printf(writer->out, "%s %.15g\n", labels ? "}" : "", value);
}
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *text(const cJSON *row, const char *key) {
    return json_get_string(row, key, "");
}

static double pool_figure(const cJSON *row, const struct pool *pool, const char *key) {
    char full_key[32];

    (void)snprintf(full_key, sizeof(full_key), "%s%s", pool->key_prefix, key);
    return json_get_double(row, full_key, NAN);
}

static bool on_card(const cJSON *row, const cJSON *gpu) {
    return streq(text(row, "card"), text(gpu, "card"));
}

static void write_fields(struct writer *writer, const char *type,
                         const struct field_metric *metrics, const cJSON *object) {
    for (const struct field_metric *metric = metrics; metric->name; metric++) {
        begin(writer, metric->name, type, metric->help);
        sample(writer, json_get_double(object, metric->key, NAN), NULL);
    }
}

/* With `rows`, each pool's sample is the sum over those on its card; else the card's own field. */
static void write_by_pool(struct writer *writer, const cJSON *gpus, const cJSON *rows,
                          const char *key) {
    const cJSON *gpu, *row;

    cJSON_ArrayForEach(gpu, gpus)
        for (const struct pool *pool = pools; pool < pools + ELEMENTSOF(pools); pool++) {
            double value = rows ? 0 : pool_figure(gpu, pool, key);

            if (isnan(pool_figure(gpu, pool, "total")))
                continue;
            cJSON_ArrayForEach(row, rows)
                if (on_card(row, gpu))
                    value += fmax(pool_figure(row, pool, key), 0);
            sample(writer, value, LABELS("card", text(gpu, "card"), "pool", pool->name));
        }
}

static void write_pools(struct writer *writer, const cJSON *status) {
    const cJSON *gpus = json_get(status, "gpus");

    for (const struct field_metric *metric = pool_metrics; metric->name; metric++) {
        begin(writer, metric->name, "gauge", metric->help);
        write_by_pool(writer, gpus, NULL, metric->key);
    }
    begin(writer, "pool_stowaway_bytes", "gauge", "What processes outside every lease hold.");
    write_by_pool(writer, gpus, json_get(status, "squatters"), "used");
}

static void write_cards(struct writer *writer, const cJSON *gpus) {
    const cJSON *gpu;

    begin(writer, "card_info", "gauge", "A card's identity.");
    cJSON_ArrayForEach(gpu, gpus)
        sample(writer, 1,
               LABELS("card", text(gpu, "card"), "addr", text(gpu, "addr"), "vendor",
                      text(gpu, "vendor"), "name", text(gpu, "name"), "arch", text(gpu, "arch")));

    begin(writer, "card_scheduled", "gauge", "1 for a card that the broker leases.");
    cJSON_ArrayForEach(gpu, gpus)
        sample(writer, json_get_bool(gpu, "scheduled"), LABELS("card", text(gpu, "card")));

    begin(writer, "probe_failed", "gauge", "1 while a scheduled card cannot be read.");
    cJSON_ArrayForEach(gpu, gpus)
        sample(writer, health_card_has_failed(gpu), LABELS("card", text(gpu, "card")));

    begin(writer, "reading_age_seconds", "gauge", "Time since a card was last read.");
    cJSON_ArrayForEach(gpu, gpus)
        sample(writer, json_get_double(gpu, "age_seconds", NAN), LABELS("card", text(gpu, "card")));
}

static void write_outages(struct writer *writer, const cJSON *status) {
    bool found[N_OUTAGES];

    health_find_outages(status, found);
    begin(writer, "outage", "gauge", "1 while nobody could get a lease, by cause.");
    for (enum outage outage = 0; outage < N_OUTAGES; outage++)
        sample(writer, found[outage], LABELS("cause", outage_to_string(outage)));
}

static void write_leases(struct writer *writer, const cJSON *status) {
    const cJSON *gpu, *row;
    double longest_seconds = 0;

    begin(writer, "leases", "gauge", "Leases by state.");
    cJSON_ArrayForEach(gpu, json_get(status, "gpus"))
        for (size_t i = 0; i < ELEMENTSOF(lease_states); i++) {
            unsigned count = 0;

            cJSON_ArrayForEach(row, json_get(status, "leases"))
                count += on_card(row, gpu) && streq(text(row, "state"), lease_states[i]);
            sample(writer, count, LABELS("card", text(gpu, "card"), "state", lease_states[i]));
        }

    begin(writer, "waiting", "gauge", "Requests in the queue.");
    sample(writer, cJSON_GetArraySize(json_get(status, "waiting")), NULL);

    begin(writer, "longest_wait_seconds", "gauge", "How long the oldest request has waited.");
    cJSON_ArrayForEach(row, json_get(status, "waiting"))
        longest_seconds = fmax(longest_seconds, json_get_double(row, "age_seconds", 0));
    sample(writer, longest_seconds, NULL);

    begin(writer, "refusals_total", "counter", "Refusals by cause.");
    cJSON_ArrayForEach(row, json_get(json_get(status, "counters"), "refusals"))
        sample(writer, cJSON_GetNumberValue(row), LABELS("cause", row->string));
}

static void write_histogram(struct writer *writer, const char *name, const char *help,
                            const struct histogram *histogram) {
    struct buffer *out = writer->out;

    begin(writer, name, "histogram", help);
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        buffer_printf(out, "berth_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bucket_seconds[i],
                      histogram->buckets[i]);
    buffer_printf(out, "berth_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, histogram->count);
    buffer_printf(out, "berth_%s_sum %.15g\n", name, histogram->sum_seconds);
    buffer_printf(out, "berth_%s_count %" PRIu64 "\n", name, histogram->count);
}

void metrics_write(struct buffer *out, const cJSON *status, const struct lease_times *times) {
    struct writer writer = {.out = out};

    begin(&writer, "build_info", "gauge", "The broker's version.");
    sample(&writer, 1, LABELS("version", text(status, "version")));

    write_fields(&writer, "gauge", host_metrics, json_get(status, "host"));
    write_cards(&writer, json_get(status, "gpus"));
    write_outages(&writer, status);
    write_pools(&writer, status);
    write_leases(&writer, status);
    write_fields(&writer, "counter", counter_metrics, json_get(status, "counters"));
    write_histogram(&writer, "lease_wait_seconds", "From request to grant.", &times->waited);
    write_histogram(&writer, "lease_held_seconds", "From grant to end.", &times->held);
    write_histogram(&writer, "lease_release_seconds", "From end until the memory was back.",
                    &times->release);
}
