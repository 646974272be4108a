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
    {"host_guard_floor_bytes", "ram_guard", "RAM under which the guard acts."},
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
    {"over_budget_total", "over_budget", "Times that a lease passed its budget."},
    {"guard_kills_total", "guard_kills", "Leases that the guard killed."},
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

/* Only for the leases that have such a budget. */
static void write_budgets(struct writer *writer, const cJSON *leases, const char *suffix) {
    static const char *const memories[] = {"vram", "host"};
    const cJSON *row;

    cJSON_ArrayForEach(row, leases)
        for (size_t i = 0; i < ELEMENTSOF(memories); i++) {
            char budget_key[32], key[32];

            (void)snprintf(budget_key, sizeof(budget_key), "%s_needs", memories[i]);
            (void)snprintf(key, sizeof(key), "%s_%s", memories[i], suffix);
            if (json_get_u64(row, budget_key, 0) > 0)
                sample(writer, json_get_double(row, key, NAN),
                       LABELS("card", text(row, "card"), "lease", text(row, "id"), "memory",
                              memories[i]));
        }
}

static void write_models(struct writer *writer, const cJSON *gateways) {
    static const struct {
        const char *type;
        struct field_metric metric;
    } metrics[] = {
        {"gauge", {"model_state", NULL, "1 for the state that a gateway's model is in."}},
        {"gauge", {"model_bytes", "bytes", "A model's size."}},
        {"counter", {"model_loads_total", "loads", "Times that a model was loaded."}},
        {"counter", {"model_waits_total", "waits", "Requests that waited for a model."}},
        {"gauge", {"model_tokens_per_second", "tokens_per_second", "A model's recent speed."}},
    };
    const cJSON *gateway, *model;

    for (size_t i = 0; i < ELEMENTSOF(metrics); i++) {
        const struct field_metric *metric = &metrics[i].metric;

        begin(writer, metric->name, metrics[i].type, metric->help);
        cJSON_ArrayForEach(gateway, gateways)
            cJSON_ArrayForEach(model, json_get(gateway, "models"))
                sample(writer, metric->key ? json_get_double(model, metric->key, NAN) : 1,
                       LABELS("gateway", text(gateway, "name"), "url", text(gateway, "url"),
                              "model", text(model, "name"), metric->key ? NULL : "state",
                              text(model, "state")));
    }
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
    begin(&writer, "lease_budget_bytes", "gauge", "What a lease has been promised.");
    write_budgets(&writer, json_get(status, "leases"), "needs");
    begin(&writer, "lease_charged_bytes", "gauge", "What counts against that budget.");
    write_budgets(&writer, json_get(status, "leases"), "charged");
    write_models(&writer, json_get(status, "engines"));
    write_fields(&writer, "counter", counter_metrics, json_get(status, "counters"));
    write_histogram(&writer, "lease_wait_seconds", "From request to grant.", &times->waited);
    write_histogram(&writer, "lease_held_seconds", "From grant to end.", &times->held);
    write_histogram(&writer, "lease_release_seconds", "From end until the memory was back.",
                    &times->release);
}
