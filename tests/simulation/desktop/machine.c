#include "tests/simulation/desktop/machine.h"

#include "common/array.h"

uint64_t apu_used_bytes(const struct apu *apu, enum pool pool) {
    uint64_t bytes = 0;

    for (size_t i = 0; i < apu->n_buffers; i++)
        if (apu->buffers[i].purpose != PURPOSE_NONE && apu->buffers[i].pool == pool)
            bytes += apu->buffers[i].bytes;
    return bytes;
}

struct gpu_buffer *apu_allocate(struct apu *apu, enum purpose purpose, uint64_t bytes,
                                unsigned holders, enum pool preferred) {
    bool fits = apu_used_bytes(apu, POOL_VRAM) + bytes <= apu->carve_out_bytes;

    for (size_t i = 0; i < BUFFERS_MAX; i++)
        if (apu->buffers[i].purpose == PURPOSE_NONE) {
            apu->buffers[i] = (struct gpu_buffer){
                .purpose = purpose,
                .bytes = bytes,
                .holders = holders,
                .exported = __builtin_popcount(holders) > 1,
                .preferred = preferred,
                .pool = fits ? preferred : POOL_GTT,
            };
            apu->n_buffers = MAX(apu->n_buffers, i + 1);
            return &apu->buffers[i];
        }
    return NULL;
}

void apu_free(struct gpu_buffer *buffer, usec_t back_usec) {
    buffer->purpose = PURPOSE_FREED;
    buffer->holders = 0;
    buffer->back_usec = back_usec;
}

void apu_advance(struct apu *apu, usec_t now_usec) {
    for (size_t i = 0; i < apu->n_buffers; i++)
        if (apu->buffers[i].purpose == PURPOSE_FREED && apu->buffers[i].back_usec <= now_usec)
            apu->buffers[i] = (struct gpu_buffer){0};
}

/* As amdgpu_bo_get_memory() does up to Linux 6.12, and amdgpu_vm_update_stats() from 6.14. */
static void count_buffer(enum kernel kernel, const struct gpu_buffer *buffer,
                         struct client_memory *memory) {
    enum pool filed = kernel == KERNEL_6_14 ? buffer->preferred : buffer->pool;

    memory->resident_bytes[buffer->pool] += buffer->bytes;
    memory->displaced_bytes[buffer->pool] += (int64_t)buffer->bytes;
    memory->displaced_bytes[filed] -= (int64_t)buffer->bytes;
    memory->shared_unknown = kernel == KERNEL_6_1;
    if (buffer->exported && kernel != KERNEL_6_1)
        memory->shared_bytes[filed] += buffer->bytes;
}

static void add_client(struct reading *reading, enum program program,
                       const struct client_memory *memory) {
    struct gpu_process process = {.id.pid = (pid_t)program + 1, .name = "program"};
    struct gpu_client client = {program + 1, CLIENT_OBSERVED, *memory, malloc(sizeof(size_t)), 1};

    if (!client.holders || ARRAY_APPEND(reading->processes, reading->n_processes, process) < 0 ||
        ARRAY_APPEND(reading->clients, reading->n_clients, client) < 0)
        abort();
    client.holders[0] = reading->n_processes - 1;
}

void apu_read(const struct apu *apu, struct reading *ret) {
    struct client_memory memories[N_PROGRAMS] = {0};
    unsigned present = 0;

    reading_init(ret);
    ret->pools[POOL_VRAM] =
        (struct pool_reading){apu->carve_out_bytes, apu_used_bytes(apu, POOL_VRAM)};
    ret->pools[POOL_GTT] = (struct pool_reading){96 * GIB, apu_used_bytes(apu, POOL_GTT)};
    ret->stable = ret->searched = ret->has_screen = true;
    ret->host.total_bytes = ret->host.headroom_bytes = 128 * GIB;

    for (const struct gpu_buffer *b = apu->buffers; b < apu->buffers + apu->n_buffers; b++) {
        present |= b->holders;
        for (unsigned holders = b->holders; holders; holders &= holders - 1)
            count_buffer(apu->kernel, b, &memories[__builtin_ctz(holders)]);
    }
    if (apu->hides_compositor) {
        present &= ~HOLDER(PROGRAM_COMPOSITOR);
        ret->hidden_compositor = PROGRAM_COMPOSITOR + 1;
    }
    for (enum program program = 0; program < N_PROGRAMS; program++)
        if (present & HOLDER(program))
            add_client(ret, program, &memories[program]);
}
