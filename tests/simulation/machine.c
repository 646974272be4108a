/* A driver that frees late and in parts, and a probe whose readings fail, tear and overtake. */
#include <math.h>

#include "common/array.h"
#include "tests/simulation/simulation.h"

#define SEARCH_USEC (100 * USEC_PER_MSEC)

void machine_init(struct sim *sim) {
    sim->n_cards = 1 + one_in(sim, 3);
    sim->headroom_bytes = 64 * GIB;

    for (int i = 0; i < sim->n_cards; i++) {
        struct sim_card *card = &sim->cards[i];

        card->core_card.info = (struct card){.index = i, .scheduled = true, .apu = !one_in(sim, 3)};
        (void)snprintf(card->core_card.info.id, sizeof(card->core_card.info.id), "gpu%d", i);
        (void)snprintf(card->core_card.info.address, sizeof(card->core_card.info.address),
                       "0000:0%c:00.0", '0' + i);
        for (int pool = 0; pool < N_POOLS; pool++) {
            card->total_bytes[pool] = 48 * GIB;
            card->kernel_bytes[pool] = 2 * GIB;
        }
    }
}

struct job *any_job(struct sim *sim, enum phase phase) {
    uint64_t start = roll(sim, JOBS_MAX);

    for (size_t i = 0; i < JOBS_MAX; i++)
        if (sim->jobs[(start + i) % JOBS_MAX].phase == phase)
            return &sim->jobs[(start + i) % JOBS_MAX];
    return NULL;
}

struct process *any_process(struct sim *sim, const struct job *job) {
    uint64_t start = roll(sim, PROCESSES_MAX);

    for (size_t i = 0; i < PROCESSES_MAX; i++) {
        struct process *process = &sim->processes[(start + i) % PROCESSES_MAX];
        if (process->pid > sim->n_cards && process->job == job)
            return process;
    }
    return NULL;
}

struct process *machine_spawn(struct sim *sim, int card, struct job *job) {
    FOREACH(process, sim->processes)
        if (!process->pid) {
            *process = (struct process){++sim->last_pid, card, job, .known = job != NULL};
            return process;
        }
    return NULL;
}

static uint64_t used_bytes(const struct sim *sim, int card, enum pool pool) {
    uint64_t bytes = sim->cards[card].kernel_bytes[pool] + sim->cards[card].shared_bytes[pool];

    FOREACH(process, sim->processes)
        if (process->pid && process->card == card)
            bytes += process->bytes[pool];
    for (size_t i = 0; i < sim->n_leftovers; i++)
        if (sim->leftovers[i].card == card && sim->leftovers[i].pool == pool)
            bytes += sim->leftovers[i].bytes;
    return bytes;
}

void machine_allocate(struct sim *sim, struct process *process, enum pool pool, uint64_t bytes) {
    if (used_bytes(sim, process->card, pool) + bytes <= sim->cards[process->card].total_bytes[pool])
        process->bytes[pool] += bytes;
}

void machine_leave(struct sim *sim, struct leftover leftover) {
    if (leftover.bytes > 0 && sim->n_leftovers < LEFTOVERS_MAX)
        sim->leftovers[sim->n_leftovers++] = leftover;
}

void machine_disturb(struct sim *sim, int card) {
    sim->cards[card].disturbed_usec = sim->now_usec;
    FOREACH(job, sim->jobs)
        job->disturbed |= job_holds_card(job) && job->card == card;
}

static usec_t lateness(struct sim *sim) {
    static const usec_t limits[] = {1, 2000, 50000, 50000, 1000000, 4000000, 12000000};
    return roll(sim, limits[roll(sim, ELEMENTSOF(limits))]);
}

void machine_free(struct sim *sim, struct process *process, enum pool pool, uint64_t bytes) {
    struct job *job = process->job;
    struct leftover leftover = {process->card, pool, .lease_number = job ? job->lease.number : 0};

    process->bytes[pool] -= bytes;
    if (job && bytes > 0 && one_in(sim, 40)) {
        uint64_t lost = one_in(sim, 2) ? 6 * MIB : 128 * MIB;

        lost = MIN(lost, bytes);
        bytes -= lost;
        job->leaked_bytes[pool] += lost;
        sim->cards[process->card].kernel_bytes[pool] += lost;
        machine_disturb(sim, process->card);
    }

    uint64_t first_part = one_in(sim, 3) ? bytes / 2 : 0;
    leftover.bytes = first_part;
    leftover.back_usec = sim->now_usec + lateness(sim);
    machine_leave(sim, leftover);
    leftover.bytes = bytes - first_part;
    leftover.back_usec = sim->now_usec + lateness(sim);
    machine_leave(sim, leftover);
}

void machine_forget(struct sim *sim, struct process *process) {
    FOREACH(job, sim->jobs) {
        struct member *member =
            job->phase != JOB_NONE
                ? lease_find_member(&job->lease, (struct process_id){process->pid})
                : NULL;
        if (member)
            core_member_exited(&sim->core, &job->lease, member);
    }
    process->pid = 0;
}

void machine_kill(struct sim *sim, struct process *process) {
    for (int pool = 0; pool < N_POOLS && process->card >= 0; pool++)
        machine_free(sim, process, pool, process->bytes[pool]);
    machine_forget(sim, process);
}

void machine_kill_all(struct sim *sim, const struct job *job) {
    for (struct process *process; (process = any_process(sim, job));)
        machine_kill(sim, process);
}

void machine_reveal(struct sim *sim, struct process *process) {
    process->hidden = false;
    for (struct job *job = process->job; job; job = job->parent)
        (void)core_add_member(&sim->core, &job->lease, (struct process_id){process->pid}, "");
}

static usec_t step_delay(struct sim *sim) {
    if (!sim->calm && one_in(sim, 400))
        return roll(sim, 5 * USEC_PER_SEC);
    return roll(sim, one_in(sim, 4) ? 60000 : 300);
}

void machine_begin_reading(struct sim *sim, int card) {
    uint64_t stamp = core_begin_reading(&sim->core, &sim->cards[card].core_card);

    FOREACH(sample, sim->samples)
        if (sample->stage == SAMPLE_NONE) {
            *sample = (struct sample){SAMPLE_BEGUN,  card,  sim->now_usec + step_delay(sim),
                                      sim->now_usec, stamp, sim->step};
            reading_init(&sample->reading);
            sample->reading.began_usec = sim->core.now_usec;
            return;
        }
}

/* A new scan takes the place of one that is under way, as if that had hung. */
void machine_begin_scan(struct sim *sim, struct job *job) {
    bool complete = job->lease.scan_wanted == SCAN_COMPLETE;
    uint64_t stamp = core_begin_scan(&sim->core, &job->lease);

    if (!complete && job->client == CLIENT_PRESENT && job->suspended)
        core_peer_seen(&sim->core, &job->lease, PEER_STOPPED);
    if (!complete)
        core_take_routine_scan(&sim->core, &job->lease, stamp);
    else {
        job->scan_stamp = stamp;
        job->scan_usec =
            !sim->calm && one_in(sim, 50) ? USEC_INFINITY : sim->now_usec + step_delay(sim);
    }
}

void machine_drop_readings(struct sim *sim) {
    FOREACH(sample, sim->samples)
        if (sample->stage != SAMPLE_NONE) {
            sample->stage = SAMPLE_NONE;
            reading_done(&sample->reading);
        }
}

static void add_client(struct reading *reading, const struct process *process,
                       const uint64_t bytes[static N_POOLS], const uint64_t *shared_bytes) {
    struct gpu_client client = {
        .id = (uint64_t)process->pid,
        .source = process->unreadable ? CLIENT_REMEMBERED : CLIENT_OBSERVED,
        .holders = malloc(sizeof(size_t)),
        .n_holders = 1,
    };

    for (int pool = 0; pool < N_POOLS; pool++) {
        client.memory.shared_bytes[pool] = process->shares ? shared_bytes[pool] : 0;
        client.memory.resident_bytes[pool] = bytes[pool] + client.memory.shared_bytes[pool];
    }
    if (!client.holders || ARRAY_APPEND(reading->clients, reading->n_clients, client) < 0)
        abort();
    client.holders[0] = reading->n_processes - 1;
}

static void sample_process(struct sim *sim, struct sample *sample, struct process *process) {
    struct reading *reading = &sample->reading;
    struct gpu_process row = {
        {process->pid}, "process", 0, process->has_context, process->unreadable};
    bool listed = process->known && !process->forgotten;

    if (!process->unreadable)
        memcpy(process->remembered_bytes, process->bytes, sizeof(process->bytes));
    for (int pool = 0; pool < N_POOLS; pool++)
        sample->noise_bytes[pool] +=
            process->bytes[pool] - (listed ? process->remembered_bytes[pool] : 0);

    if (process->forgotten && ARRAY_APPEND(reading->suspects, reading->n_suspects, row.id) < 0)
        abort();
    if (!listed)
        return;

    if (ARRAY_APPEND(reading->processes, reading->n_processes, row) < 0)
        abort();
    add_client(reading, process, process->remembered_bytes, sim->cards[sample->card].shared_bytes);
    sample->remembers |= process->unreadable;
    if (!process->job)
        sample->outsiders[process - sim->processes] = *process;
}

static void sample_clients(struct sim *sim, struct sample *sample) {
    struct sim_card *card = &sim->cards[sample->card];
    struct reading *reading = &sample->reading;

    FOREACH(process, sim->processes)
        if (process->pid && process->card == sample->card && !process->hidden)
            sample_process(sim, sample, process);
    for (size_t i = 0; i < sim->n_leftovers; i++)
        if (sim->leftovers[i].card == sample->card)
            sample->noise_bytes[sim->leftovers[i].pool] += sim->leftovers[i].bytes;

    reading->stable = reading->searched = true;
    for (int pool = 0; pool < N_POOLS; pool++) {
        uint64_t unexplained = card->kernel_bytes[pool] + sample->noise_bytes[pool];

        reading->stable &= reading->pools[pool].used_bytes == used_bytes(sim, sample->card, pool);
        reading->searched &= unexplained <= card->searched_bytes[pool];
        card->searched_bytes[pool] = MIN(card->searched_bytes[pool], unexplained);
    }
    if (!reading->searched && !card->search_usec)
        card->search_usec = sim->now_usec + SEARCH_USEC;

    if (!sim->calm && one_in(sim, 40)) {
        usec_t began_usec = reading->began_usec;

        reading_done(reading);
        reading->began_usec = began_usec;
        reading->result = error_set(&reading->error, EIO, "it failed");
    }
    reading->host = (struct host_reading){128 * GIB, sim->headroom_bytes, NAN};

    sample->failed = reading->result < 0;
    sample->stable = reading->stable;
    sample->searched = reading->searched;
    sample->headroom_bytes = sim->headroom_bytes;
}

static void advance_sample(struct sim *sim, struct sample *sample) {
    struct sim_card *card = &sim->cards[sample->card];

    sample->next_usec = sim->now_usec + step_delay(sim);
    if (sample->stage == SAMPLE_BEGUN) {
        for (int pool = 0; pool < N_POOLS; pool++)
            sample->reading.pools[pool] =
                (struct pool_reading){card->total_bytes[pool], used_bytes(sim, sample->card, pool)};
        sample->stage = SAMPLE_COUNTED;
    } else if (sample->stage == SAMPLE_COUNTED) {
        sample_clients(sim, sample);
        sample->stage = SAMPLE_TAKEN;
    } else {
        judge_reading(sim, sample);
        core_take_reading(&sim->core, &card->core_card, sample->stamp, &sample->reading);
        sample->stage = SAMPLE_NONE;
    }
}

static void finish_search(struct sim *sim, int index) {
    struct sim_card *card = &sim->cards[index];

    card->search_usec = 0;
    card->core_card.reading_wanted = true;
    for (int pool = 0; pool < N_POOLS; pool++)
        card->searched_bytes[pool] = used_bytes(sim, index, pool) - card->shared_bytes[pool];

    FOREACH(process, sim->processes) {
        if (!process->pid || process->card != index)
            continue;

        process->known = true;
        for (int pool = 0; pool < N_POOLS && !process->forgotten; pool++)
            card->searched_bytes[pool] -=
                process->unreadable ? process->remembered_bytes[pool] : process->bytes[pool];
    }
}

static void finish_scan(struct sim *sim, struct job *job) {
    FOREACH(process, sim->processes) {
        if (process->pid && process->job == job && process->hidden)
            machine_reveal(sim, process);

        struct member *member = lease_find_member(&job->lease, (struct process_id){process->pid});
        if (member) {
            member->parent_pid = process->parent_pid;
            core_member_seen(&sim->core, member, process->cpu_ticks, 0);
        }
    }
    if (job->client == CLIENT_PRESENT)
        core_peer_seen(&sim->core, &job->lease, job->suspended ? PEER_STOPPED : PEER_RUNNING);
    core_take_scan(&sim->core, &job->lease, job->scan_stamp);
    job->scan_stamp = 0;
}

bool machine_act(struct sim *sim) {
    FOREACH(job, sim->jobs)
        if (job->scan_stamp && job->scan_usec <= sim->now_usec) {
            finish_scan(sim, job);
            return true;
        }
    for (size_t i = 0; i < sim->n_leftovers; i++)
        if (sim->leftovers[i].back_usec <= sim->now_usec) {
            ARRAY_REMOVE(sim->leftovers, sim->n_leftovers, i);
            return true;
        }
    FOREACH(sample, sim->samples)
        if (sample->stage != SAMPLE_NONE && sample->next_usec <= sim->now_usec) {
            advance_sample(sim, sample);
            return true;
        }
    for (int i = 0; i < sim->n_cards; i++)
        if (sim->cards[i].search_usec && sim->cards[i].search_usec <= sim->now_usec) {
            finish_search(sim, i);
            return true;
        }
    return false;
}

usec_t machine_next_usec(const struct sim *sim) {
    usec_t next_usec = USEC_INFINITY;

    FOREACH(job, sim->jobs)
        if (job->scan_stamp)
            next_usec = MIN(next_usec, job->scan_usec);
    for (size_t i = 0; i < sim->n_leftovers; i++)
        next_usec = MIN(next_usec, sim->leftovers[i].back_usec);
    FOREACH(sample, sim->samples)
        if (sample->stage != SAMPLE_NONE)
            next_usec = MIN(next_usec, sample->next_usec);
    for (int i = 0; i < sim->n_cards; i++)
        next_usec = MIN(next_usec, sim->cards[i].search_usec ?: USEC_INFINITY);
    return next_usec;
}
