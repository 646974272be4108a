#include <math.h>
#include <signal.h>

#include "common/array.h"
#include "tests/simulation/sharing/world.h"

#define RETURN_BYTES_PER_TICK (160 * MIB)
#define OUTSIDER_BYTES_PER_TICK (30 * MIB)
/* Only a job with no bound takes the host's very last RAM. */
#define LAST_RAM_BYTES (100 * MIB)

uint64_t machine_headroom(const struct world *world) {
    uint64_t bytes = world->outsider_bytes;

    FOREACH_JOB(job, world)
        bytes += job_host_bytes(job);
    return saturating_sub(IDLE_RAM_BYTES, bytes);
}

uint64_t machine_free_vram(const struct world *world) {
    uint64_t bytes = CARVE_OUT_BYTES;

    FOREACH_JOB(job, world)
        bytes -= job->held.vram_bytes;
    return bytes;
}

static uint64_t move(uint64_t *from, uint64_t *to, uint64_t most_bytes) {
    uint64_t bytes = MIN(*from, most_bytes);

    *from -= bytes;
    *to += bytes;
    return bytes;
}

/* VRAM that the carve-out has no room for spills into GTT. */
static uint64_t take_planned(struct world *world, struct job *job) {
    struct holding *held = &job->held, *planned = &job->planned;
    uint64_t room_bytes =
        MIN(job->bytes_per_tick, saturating_sub(machine_headroom(world), LAST_RAM_BYTES));

    return move(&planned->vram_bytes, &held->vram_bytes, MIN(job->bytes_per_tick, machine_free_vram(world)))
        ?: move(&planned->vram_bytes, &held->gtt_bytes, room_bytes)
        ?: move(&planned->gtt_bytes, &held->gtt_bytes, room_bytes)
        ?: move(&planned->ordinary_bytes, &held->ordinary_bytes, room_bytes);
}

static bool grow(struct world *world, struct job *job) {
    const struct holding before = job->held;
    uint64_t bytes = MIN(job->bytes_per_tick, machine_headroom(world));

    if (job->appetite != APPETITE_BOUNDED && machine_headroom(world) < job->spared_bytes)
        job->appetite = APPETITE_SATED;
    if (job->appetite == APPETITE_GTT)
        job->held.gtt_bytes += bytes;
    else if (job->appetite == APPETITE_ORDINARY)
        job->held.ordinary_bytes += bytes;
    else
        bytes = job->appetite == APPETITE_BOUNDED ? take_planned(world, job) : 0;

    if (job->held.gtt_bytes > before.gtt_bytes)
        job->gtt_grew_usec = job->grew_usec = world->now_usec;
    if (job->held.ordinary_bytes > before.ordinary_bytes)
        job->grew_usec = world->now_usec;
    return bytes > 0;
}

static bool give_back(struct holding *held) {
    uint64_t bytes = 0;

    (void)move(&held->vram_bytes, &bytes, RETURN_BYTES_PER_TICK);
    (void)move(&held->gtt_bytes, &bytes, RETURN_BYTES_PER_TICK);
    return move(&held->ordinary_bytes, &bytes, UINT64_MAX) || bytes > 0;
}

bool machine_tick(struct world *world) {
    uint64_t before_bytes = world->outsider_bytes;
    uint64_t room_bytes = saturating_sub(machine_headroom(world), LAST_RAM_BYTES);

    world->outsider_bytes =
        MIN(world->outsider_goal_bytes, before_bytes + MIN(OUTSIDER_BYTES_PER_TICK, room_bytes));
    bool moved = world->outsider_bytes != before_bytes;

    uint64_t taken_bytes = saturating_sub(world->outsider_bytes, before_bytes);
    if (taken_bytes > 0)
        world->outsider_grew_usec = world->now_usec;

    FOREACH_JOB(job, world) {
        job->outsider_took_bytes = taken_bytes > 0 && job->phase == JOB_RUNNING
                                       ? job->outsider_took_bytes + taken_bytes
                                       : 0;
        if (job->pid && job->phase == JOB_RUNNING && world->now_usec >= job->exit_usec)
            machine_exit(world, job);
        if (!job->pid)
            moved |= give_back(&job->held);
        else if (job->phase == JOB_RUNNING)
            moved |= grow(world, job);
    }
    return moved;
}

void machine_exit(struct world *world, struct job *job) {
    FOREACH_JOB(other, world) {
        struct member *member =
            other->phase == JOB_NONE
                ? NULL
                : lease_find_member(&other->lease, (struct process_id){job->pid});
        if (member)
            core_member_exited(&world->core, &other->lease, member);
    }
    job->pid = 0;
}

static struct host_reading read_host(const struct world *world) {
    uint64_t bytes = machine_headroom(world);

    return (struct host_reading){
        .total_bytes = IDLE_RAM_BYTES,
        .headroom_bytes = bytes,
        .pressure = NAN,
        .immediate_bytes = bytes,
        .gtt_headroom_bytes = bytes,
        .gtt_immediate_bytes = bytes,
        .swap_free_bytes = world->has_swap ? 8 * GIB : 0,
    };
}

static void add_process(struct reading *reading, const struct job *job) {
    struct gpu_process process = {{job->pid}, "job", job->held.ordinary_bytes};
    struct gpu_client client = {
        .id = (uint64_t)job->pid,
        .memory.resident_bytes = {job->held.vram_bytes, job->held.gtt_bytes},
        .holders = malloc(sizeof(size_t)),
        .n_holders = 1,
    };

    if (!client.holders || ARRAY_APPEND(reading->processes, reading->n_processes, process) < 0 ||
        ARRAY_APPEND(reading->clients, reading->n_clients, client) < 0)
        abort();
    client.holders[0] = reading->n_processes - 1;
}

static void read_card(struct world *world) {
    uint64_t stamp = core_begin_reading(&world->core, &world->card);
    struct reading reading;

    reading_init(&reading);
    reading.result = 0;
    reading.began_usec = world->now_usec;
    reading.stable = reading.searched = true;
    reading.host = read_host(world);
    reading.pools[POOL_VRAM] =
        (struct pool_reading){CARVE_OUT_BYTES, CARVE_OUT_BYTES - machine_free_vram(world)};
    reading.pools[POOL_GTT] = (struct pool_reading){2 * IDLE_RAM_BYTES};
    FOREACH_JOB(job, world) {
        reading.pools[POOL_GTT].used_bytes += job->held.gtt_bytes;
        if (job->pid && job->phase == JOB_RUNNING)
            add_process(&reading, job);
    }
    core_take_reading(&world->core, &world->card, stamp, &reading);
}

static void scan(struct world *world, struct lease *lease) {
    bool complete = lease->scan_wanted == SCAN_COMPLETE;
    uint64_t stamp = core_begin_scan(&world->core, lease);

    if (complete) {
        core_take_scan(&world->core, lease, stamp);
        return;
    }
    FOREACH_JOB(job, world) {
        struct member *member = lease_find_member(lease, (struct process_id){job->pid});
        if (member)
            member->host_bytes = job->held.ordinary_bytes;
    }
    core_take_routine_scan(&world->core, lease, stamp);
}

static void sync_job(struct world *world, struct job *job) {
    struct signal_order order;

    while (core_take_signal(&world->core, &job->lease, &order))
        FOREACH_JOB(other, world) {
            const struct member *member =
                lease_find_member(&job->lease, (struct process_id){other->pid});
            if (member && member->targeted && order.number == SIGKILL)
                machine_exit(world, other);
        }

    if (job->phase == JOB_RUNNING)
        core_grant_sent(&world->core, &job->lease);
    if (job->lease.state == LEASE_CLOSED) {
        if (job->pid)
            machine_exit(world, job);
        lease_done(&job->lease);
        *job = (struct job){.held = job->held};
    }
}

void machine_turn(struct world *world) {
    struct core *core = &world->core;

    do {
        (void)core_advance(core, world->now_usec);
        for (struct lease *lease; (lease = core_next_changed(core));)
            sync_job(world, job_of(lease));
        if (core->host_reading_wanted) {
            const struct host_reading host = read_host(world);
            core_take_host_reading(core, core_begin_host_reading(core), &host);
        } else if (world->card.reading_wanted)
            read_card(world);
        LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->scan_wanted)
            scan(world, lease);
    } while (core->touched);
}
