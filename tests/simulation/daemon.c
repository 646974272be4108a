/* berthd's part, with a struct for a disk. A lease is saved only when the core says that it has
 * changed, so a change that the core keeps to itself is lost in a restart, as it would be. */
#include <signal.h>

#include "common/array.h"
#include "tests/simulation/simulation.h"

static void save(struct job *job) {
    const struct lease *lease = &job->lease;
    struct lease *saved = &job->saved;

    free(saved->members);
    free(saved->bystanders);
    *saved = *lease;
    saved->bystanders = NULL;
    saved->n_bystanders = 0;
    for (size_t i = 0; i < lease->n_bystanders; i++)
        if (ARRAY_APPEND(saved->bystanders, saved->n_bystanders, lease->bystanders[i]) < 0)
            abort();
    saved->members = NULL;
    saved->n_members = 0;
    for (const struct member *m = lease->members; m < lease->members + lease->n_members; m++)
        if (!m->exited_stamp && ARRAY_APPEND(saved->members, saved->n_members,
                                             (struct member){m->id, .has_held = m->has_held}) < 0)
            abort();
    job->saved_resuming = lease->state == LEASE_PARKED && lease_is_queued(lease);
}

static void load(struct job *job) {
    struct lease *lease = &job->lease;

    lease_done(lease);
    *lease = job->saved;
    job->saved.members = NULL;
    job->saved.bystanders = NULL;
    list_init(&lease->queue_link);
    list_init(&lease->granted_link);
    list_init(&lease->changed_link);

    lease->expired_stamp = lease->park_stamp = lease->queued_stamp = 0;
    lease->park = PARK_NONE;
    lease->expiry_scanned_stamp = lease->released_stamp = lease->last_exit_stamp = 0;
    lease->scan_begun_stamp = lease->scanned_stamp = job->scan_stamp = 0;
    lease->scan_wanted = SCAN_NONE;
    lease->routine_scan_stamp = lease->measured_stamp = 0;
    lease->recount = (struct recount){0};
    lease->n_signals = 0;
    lease->top_down.number = 0;
    lease->drain_stamp = 0;
    lease->client = CLIENT_GONE;
    job->released = false;
    lease->idle = lease->search_ordered = false;
    lease->unconfirmed_fall_bytes[POOL_VRAM] = lease->unconfirmed_fall_bytes[POOL_GTT] = 0;
    lease->used_bytes[POOL_VRAM] = lease->used_bytes[POOL_GTT] = 0;
}

static void on_report(void *userdata, const struct event *event) {
    judge_event(userdata, event);
}

static int on_save_grant(void *userdata, struct lease *lease) {
    const struct sim *sim = userdata;

    if (sim->disk_full)
        return -ENOSPC;
    save(job_of(lease));
    return 0;
}

static const struct core_hooks hooks = {on_report, on_save_grant};

static struct job *first_to_restore(struct sim *sim, const bool *restored) {
    struct job *first = NULL;

    FOREACH(job, sim->jobs)
        if (job->phase != JOB_NONE && !restored[job - sim->jobs] &&
            (!first || job->lease.ended_usec < first->lease.ended_usec))
            first = job;
    return first;
}

void daemon_start(struct sim *sim) {
    uint64_t last_number = sim->core.last_number;
    usec_t last_usec = sim->core.now_usec;
    bool restored[JOBS_MAX] = {0};

    core_init(&sim->core, &sim->policy, &hooks, sim);
    core_set_time(&sim->core, MAX(last_usec, sim->now_usec - sim->lag_usec));
    sim->core.last_number = last_number;

    for (struct sim_card *card = sim->cards; card < sim->cards + sim->n_cards; card++) {
        const struct card identity = card->core_card.info;

        card_init(&card->core_card, &identity);
        core_add_card(&sim->core, &card->core_card);
        memcpy(card->core_card.departures, card->saved_departures, sizeof(card->saved_departures));
        card->core_card.n_departures = card->n_saved_departures;
        judge_forget_readings(card);
        card->searched_bytes[POOL_VRAM] = card->searched_bytes[POOL_GTT] = 0;
    }
    FOREACH(process, sim->processes) {
        process->known = process->job || process->shares;
        process->forgotten = process->unreadable;
        process->born_stamp = 0;
    }

    for (struct job *job; (job = first_to_restore(sim, restored));) {
        restored[job - sim->jobs] = true;
        core_restore(&sim->core, &job->lease, job->saved_resuming);
    }
    FOREACH(job, sim->jobs)
        if (restored[job - sim->jobs])
            lease_set_parent(&job->lease, job->lease.parent);

    FOREACH(job, sim->jobs) {
        if (job->phase == JOB_NONE)
            continue;

        client_set(sim, job, job->client == CLIENT_GONE ? CLIENT_GONE : CLIENT_EXPECTED);
        if (job->owner_exited)
            core_owner_exited(&sim->core, &job->lease);
    }
}

void daemon_stop(struct sim *sim) {
    machine_drop_readings(sim);
    FOREACH(job, sim->jobs)
        if (job->phase != JOB_NONE)
            load(job);
    for (int i = 0; i < sim->n_cards; i++)
        card_done(&sim->cards[i].core_card);
}

/* Some processes ignore SIGTERM. */
static void send_signal(struct sim *sim, struct job *job, const struct signal_order *order) {
    judge_signal(sim, job, order);
    sim->tally->signals++;

    FOREACH(process, sim->processes) {
        const struct member *member =
            lease_find_member(&job->lease, (struct process_id){process->pid});

        if (process->pid && member && member->targeted &&
            (order->number == SIGKILL || (order->number == SIGTERM && process->pid % 2 == 0)))
            machine_kill(sim, process);
    }
}

static void sync_job(struct sim *sim, struct job *job) {
    struct signal_order order;

    while (core_take_signal(&sim->core, &job->lease, &order))
        send_signal(sim, job, &order);
    if (!list_is_empty(&job->lease.changed_link))
        return;

    if (job->phase == JOB_RUNNING && job->client == CLIENT_PRESENT)
        core_grant_sent(&sim->core, &job->lease);
    if (job->lease.state != LEASE_CLOSED) {
        save(job);
        return;
    }

    lease_done(&job->lease);
    free(job->saved.members);
    free(job->saved.bystanders);
    *job = (struct job){0};
}

static void sync_card(struct sim_card *card) {
    if (!card->core_card.unsaved)
        return;
    card->core_card.unsaved = false;

    memcpy(card->saved_departures, card->core_card.departures, sizeof(card->saved_departures));
    card->n_saved_departures = card->core_card.n_departures;
}

void daemon_turn(struct sim *sim) {
    struct core *core = &sim->core;

    do {
        sim->deadline_usec = core_advance(core, sim->now_usec - sim->lag_usec);
        judge_turn(sim);
        for (struct lease *lease; (lease = core_next_changed(core));)
            sync_job(sim, job_of(lease));
        FOREACH(job, sim->jobs)
            if (job_holds_card(job) && job->lease.scan_wanted)
                machine_begin_scan(sim, job);
        for (int i = 0; i < sim->n_cards; i++)
            if (sim->cards[i].core_card.reading_wanted)
                machine_begin_reading(sim, i);
    } while (core->touched);
    for (int i = 0; i < sim->n_cards; i++)
        sync_card(&sim->cards[i]);
    sim->deadline_usec = saturating_add(sim->deadline_usec, sim->lag_usec);
}
