/* Doubt: how far programs outside a lease can have moved a card's baseline without it showing.
 *
 * fdinfo does not say which buffers two clients have in common, or where a shared buffer really
 * is. The baseline therefore has an error, which stays the same while the clients' figures do. */
#pragma once

#include "probe/reading.h"

/* An 8K screen at 8 bytes a pixel. */
#define FRAMEBUFFER_MAX_BYTES (256 * MIB)

/* One client's figures in one reading. */
struct client_figures {
    uint64_t id;
    struct client_memory memory;
};

/* Whether a later change in this client is measured differently than if it had held nothing. */
bool doubt_needs_figures(const struct client_memory *memory);

/* The doubt that one client's change causes. NULL stands for a client that is absent. */
uint64_t doubt_between(const struct client_memory *before, const struct client_memory *after);

/* A kernel buffer that has changed pools, such as the console's framebuffer. `change_bytes` is how
 * far each pool's baseline has moved. Returns the buffer's size, or 0 if none explains that. */
uint64_t doubt_find_move(const int64_t change_bytes[static N_POOLS], uint64_t doubt_bytes);
