/* Holds each of the core's decisions against the truth.
 *
 * One thing no broker can know: if bytes that belong to no client fall out of a pool just as a
 * lease leaves as many behind, the counter does not move. So the judge keeps for each lease the
 * least such noise that two usable readings in a row have shown, and excuses that much and no more.
 */
#include <inttypes.h>

#include "common/array.h"
#include "common/text.h"
#include "tests/simulation/simulation.h"

/* A little inside the rule's five seconds, since the core's clock may lag by one. */
#define SIGHTING_USEC (3900 * USEC_PER_MSEC)
#define STALE_USEC (READING_STALE_USEC + 1100 * USEC_PER_MSEC)
/* A loss this shortly before a grant can be taken for a departing client's. */
#define DISTURBANCE_USEC (15 * USEC_PER_SEC)

void judge_fail(struct sim *sim, const struct job *job, const char *verdict) {
    if (sim->verdict)
        return;

    sim->verdict = verdict;
    printf("seed %" PRIu64 ", step %" PRIu64 ": %s %s\n", sim->seed, sim->step, job->lease.id,
           verdict);
}

void judge_forget_readings(struct sim_card *card) {
    card->latest = card->latest_stable = (struct sample){.failed = true};
    card->searched_noise_bytes[POOL_VRAM] = card->searched_noise_bytes[POOL_GTT] = 0;
}

void judge_forget_card(struct sim_card *card) {
    judge_forget_readings(card);
    card->n_sightings = 0;
}

static void note_departures(struct sim *sim, struct sim_card *card, const struct sample *sample) {
    const struct sample *before = &card->latest_stable;
    struct sighting sighting = {.usec = sim->now_usec};

    for (int pool = 0; pool < N_POOLS; pool++) {
        sighting.noise_before[pool] = before->noise_bytes[pool];
        for (size_t i = 0; i < PROCESSES_MAX; i++)
            if (before->outsiders[i].pid != sample->outsiders[i].pid)
                sighting.bytes[pool] += before->outsiders[i].bytes[pool];
    }

    if (sighting.bytes[POOL_VRAM] == 0 && sighting.bytes[POOL_GTT] == 0)
        return;
    if (card->n_sightings == SIGHTINGS_MAX)
        ARRAY_REMOVE(card->sightings, card->n_sightings, 0);
    card->sightings[card->n_sightings++] = sighting;
}

static void note_holders(struct sim *sim, const struct reading *reading) {
    FOREACH(process, sim->processes)
        for (size_t i = 0; i < reading->n_clients; i++) {
            const struct gpu_client *client = &reading->clients[i];

            if (client->id == (uint64_t)process->pid &&
                client->memory.resident_bytes[POOL_VRAM] + client->memory.resident_bytes[POOL_GTT] >
                    0)
                process->seen_holding = true;
        }
}

/* Two readings show that noise has gone, except for as much of it as the job has leaked by then. */
static void note_noise(struct sim *sim, const struct sample *before, const struct sample *sample) {
    if (before->failed || before->remembers || sample->remembers)
        return;

    FOREACH(job, sim->jobs)
        if (job_holds_card(job) && job->phase != JOB_ENDED && job->card == sample->card &&
            job->granted_step < before->delivered_step)
            for (int pool = 0; pool < N_POOLS; pool++) {
                uint64_t noise = MAX(before->noise_bytes[pool], sample->noise_bytes[pool]);
                job->blind_bytes[pool] =
                    MIN(job->blind_bytes[pool], noise + job->leaked_bytes[pool]);
            }
}

void judge_reading(struct sim *sim, const struct sample *sample) {
    struct sim_card *card = &sim->cards[sample->card];

    if (sample->stamp < card->latest.stamp || sample->begun_step < card->void_step)
        return;

    card->latest = *sample;
    card->latest.next_usec = sim->now_usec;
    note_holders(sim, &sample->reading);
    if (sample->failed || !sample->stable)
        return;

    note_departures(sim, card, sample);
    note_noise(sim, &card->latest_stable, sample);
    card->latest_stable = *sample;
    card->latest_stable.delivered_step = sim->step;
    if (sample->searched)
        memcpy(card->searched_noise_bytes, sample->noise_bytes, sizeof(sample->noise_bytes));
}

static uint64_t blind_at_grant(const struct sim *sim, const struct sim_card *card, enum pool pool) {
    uint64_t noise = card->latest.noise_bytes[pool];
    uint64_t blind = MIN(noise, card->searched_noise_bytes[pool]);

    for (size_t i = 0; i < card->n_sightings; i++) {
        const struct sighting *sighting = &card->sightings[i];
        uint64_t unexplained = saturating_sub(noise, sighting->bytes[pool]);

        if (sim->now_usec - sighting->usec < SIGHTING_USEC)
            blind = MIN(blind, MAX(unexplained, sighting->noise_before[pool]));
    }
    return blind;
}

static bool is_sized(const struct job *job) {
    return !job->parent && job->lease.request.needs_bytes > 0;
}

static bool comes_before(const struct job *a, const struct job *b) {
    const struct request *x = &a->lease.request, *y = &b->lease.request;

    if (x->passive != y->passive)
        return y->passive;
    return x->priority != y->priority ? x->priority > y->priority : a->asked_step < b->asked_step;
}

/* The sharing simulation checks that the waiters it passes lack memory. */
static bool may_go_ahead(const struct job *job) {
    return job->lease.went_ahead && !job->lease.request.pinned && !job->parent;
}

static void check_company(struct sim *sim, const struct job *job) {
    const struct sim_card *card = &sim->cards[job->card];
    uint64_t promised = job->lease.request.needs_bytes;

    FOREACH(other, sim->jobs) {
        if (other == job || other->parent != job->parent)
            continue;

        if (other->phase == JOB_WAITING && job->lease.n_grants == 1 && comes_before(other, job) &&
            !may_go_ahead(job) &&
            (job->parent || streq(other->lease.request.address, card->core_card.info.address)))
            judge_fail(sim, job, "overtook a waiter for the same card");
        if (!job_holds_card(other) || other->phase == JOB_PARKED || other->card != job->card)
            continue;
        if (!is_sized(job) || !is_sized(other))
            judge_fail(sim, job, "overlaps another lease");
        if (other->phase == JOB_RUNNING)
            promised += other->lease.request.needs_bytes;
    }
    if (is_sized(job) && (card->core_card.info.apu || promised > card->total_bytes[POOL_VRAM]))
        judge_fail(sim, job, "was granted a share that does not fit");
}

static void check_model(struct sim *sim, const struct job *job) {
    const struct sim_card *card = &sim->cards[job->card];
    const struct card_estimate *model =
        &job->lease.request.estimates[card->core_card.info.apu ? CARD_KIND_APU : CARD_KIND_AMD];

    for (int pool = 0; pool < N_POOLS; pool++)
        if (model->pool_bytes[pool] > card->total_bytes[pool])
            judge_fail(sim, job, "was given a card that cannot hold its model");
    if (model->host_needs_bytes > 0 && job->lease.n_grants == 1 &&
        job->lease.request.host_needs_bytes != model->host_needs_bytes)
        judge_fail(sim, job, "has the budget of another kind of card");
}

static void judge_grant(struct sim *sim, struct job *job) {
    job->card = job->lease.card->info.index;
    const struct sim_card *card = &sim->cards[job->card];
    const struct sample *reading = &card->latest;

    FOREACH(process, sim->processes)
        if (process->job == job)
            process->card = job->card;

    check_company(sim, job);
    check_model(sim, job);
    if (reading->failed || reading->begun_step < job->asked_step ||
        sim->now_usec - reading->begun_usec > STALE_USEC)
        judge_fail(sim, job, "was admitted by a failed or stale reading");
    if (card->core_card.info.apu &&
        (reading->headroom_bytes == BYTES_UNKNOWN ||
         reading->headroom_bytes <=
             sim->policy.headroom_bytes + job->lease.request.host_needs_bytes))
        judge_fail(sim, job, "was admitted to a host without the RAM");
    if (job->client != CLIENT_PRESENT)
        judge_fail(sim, job, "was granted with nobody there to hear of it");
    if (sim->disk_full)
        judge_fail(sim, job, "was granted though that could not be saved");

    bool was_waiting = job->phase == JOB_WAITING;
    job->phase = JOB_RUNNING;
    if (was_waiting) {
        job->granted_step = sim->step;
        job->disturbed =
            card->disturbed_usec && sim->now_usec < card->disturbed_usec + DISTURBANCE_USEC;
        for (int pool = 0; pool < N_POOLS; pool++)
            job->blind_bytes[pool] = blind_at_grant(sim, card, pool);
    }
    sim->tally->grants++;
}

static uint64_t owed_bytes(const struct sim *sim, const struct job *job, enum pool pool) {
    uint64_t bytes = job->leaked_bytes[pool];

    for (size_t i = 0; i < sim->n_leftovers; i++)
        if (sim->leftovers[i].lease_number == job->lease.number && sim->leftovers[i].pool == pool)
            bytes += sim->leftovers[i].bytes;
    return bytes;
}

/* What is charged to another ended lease still blocks the card, whoever left it. */
static uint64_t charged_to_others(const struct sim *sim, const struct job *job, enum pool pool) {
    uint64_t bytes = 0;

    FOREACH(other, sim->jobs)
        if (other != job && other->phase == JOB_ENDED && other->card == job->card)
            bytes += lease_residual(&other->lease, pool);
    return bytes;
}

static void judge_free(struct sim *sim, const struct job *job) {
    FOREACH(process, sim->processes)
        if (process->pid && process->job == job &&
            (process->has_context || process->bytes[POOL_VRAM] + process->bytes[POOL_GTT] > 0))
            judge_fail(sim, job, "was freed while a member held the card");

    for (int pool = 0; pool < N_POOLS && job->lease.outcome == OUTCOME_FREED; pool++) {
        uint64_t excused = saturating_add(
            job->blind_bytes[pool], job->accepted_bytes[pool] + charged_to_others(sim, job, pool));

        if (saturating_sub(owed_bytes(sim, job, pool), excused) > sim->policy.tolerance_bytes)
            judge_fail(sim, job, "was freed before its memory was back");
    }
    sim->tally->freed++;
}

static void pass_on(struct sim *sim, const struct job *job, bool waiters_only) {
    FOREACH(other, sim->jobs) {
        if (other->parent != job || (waiters_only && other->phase != JOB_WAITING))
            continue;

        other->parent = job->parent;
        while (other->phase == JOB_WAITING && other->parent && other->parent->phase == JOB_ENDED)
            other->parent = other->parent->parent;
    }
}

/* What it is said to leave behind is on the record, and its neighbours are not to answer for it. */
static void note_close(struct sim *sim, struct job *job) {
    bool held = job_holds_card(job);

    job->phase = JOB_NONE;
    pass_on(sim, job, false);
    FOREACH(process, sim->processes)
        if (process->job == job) {
            machine_forget(sim, process);
            *process = (struct process){0};
        }

    for (int pool = 0; pool < N_POOLS && held; pool++) {
        uint64_t left = lease_residual(&job->lease, pool);

        FOREACH(other, sim->jobs)
            if (job_holds_card(other) && other->card == job->card)
                other->accepted_bytes[pool] += left;
    }
}

void judge_event(struct sim *sim, const struct event *event) {
    const char *kind = startswith(event->kind, "lease.");

    if (sim->verbose)
        printf("%6" PRIu64 " %10.3f  %-18s %-8s %s\n", sim->step, usec_to_seconds(sim->now_usec),
               event->kind, event->lease ? event->lease->id : "", event->detail ?: "");
    if (!kind)
        return;

    struct job *job = job_of(event->lease);
    if (streq(kind, "granted") || streq(kind, "resumed"))
        judge_grant(sim, job);
    else if (streq(kind, "released")) {
        judge_end(sim, job);
        job->phase = JOB_ENDED;
        pass_on(sim, job, true);
    } else if (streq(kind, "parked")) {
        judge_parked(sim, job);
        job->phase = JOB_PARKED;
        sim->tally->parks++;
    } else if (streq(kind, "draining")) {
        judge_drain(sim, job);
        sim->tally->drains++;
    } else if (streq(kind, "stuck"))
        sim->tally->stuck++;
    else if (streq(kind, "freed"))
        judge_free(sim, job);
    else if (streq(kind, "refused") && job->lease.refusal == REFUSAL_CANCELLED)
        judge_cancellation(sim, job);

    if (job->lease.state == LEASE_CLOSED)
        note_close(sim, job);
}
