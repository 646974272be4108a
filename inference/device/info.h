/* Plain data about a device, and the names of the choices that a user makes about it. */
#pragma once

#include "common/units.h"

enum device_kind {
    DEVICE_AUTO, /* a GPU that works, else the CPU */
    DEVICE_HIP,
    DEVICE_CUDA,
    DEVICE_CPU,
};

/* Where weights and the KV cache go: see memory.h. */
enum alloc_mode {
    ALLOC_AUTO,
    ALLOC_MANAGED,
    ALLOC_DEVICE,
};

/* The parsers return the enum's value, or -EINVAL. */
int device_kind_from_string(const char *name);
const char *device_kind_to_string(enum device_kind kind);
int alloc_mode_from_string(const char *name);
const char *alloc_mode_to_string(enum alloc_mode mode);

/* The allocator chooses its calls by these. An attribute that cannot be queried counts as false. */
struct device_attributes {
    bool integrated, managed_memory, concurrent_managed_access, pageable_memory_access;
};

struct device_info {
    enum device_kind kind; /* DEVICE_HIP or DEVICE_CUDA */
    const char *vendor;    /* "amd" or "nvidia" */
    char name[128];
    char target[16];  /* "gfx1151", "sm_90" */
    char address[32]; /* PCI: "0000:c2:00.0" */
    int runtime_version;
    uint64_t memory_bytes; /* of the one pool that device memory comes from */
    unsigned n_units;      /* multiprocessors; on RDNA each is a pair of compute units */
    struct device_attributes attributes;
    enum alloc_mode alloc;
};
