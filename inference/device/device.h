/* One GPU, through the HIP runtime or the CUDA driver, whichever this host can load.
 *
 * Every call here and in the headers beside it acts on the device that owns its arguments, from
 * any thread, and leaves that thread's current device as it found it. A device outlives its
 * buffers, streams, events and graphs. */
#pragma once

#include "common/error.h"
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

/* DEVICE_AUTO becomes what $BERTH_DEVICE says, if that is set. Returns the kind, or -EINVAL. */
int device_kind_resolve(enum device_kind kind, struct error *error);

/* What the allocator decides by. A query that fails counts as false. */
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

/* A zeroed struct asks for the first GPU that works. The strings need not outlive the call. */
struct device_options {
    enum device_kind kind; /* DEVICE_AUTO defers to $BERTH_DEVICE */
    enum alloc_mode alloc;
    const char *address;     /* the leased card: no other will do */
    const char *vendor;      /* of that card, which spares DEVICE_AUTO the other runtime */
    const char *hip_library; /* else $BERTH_HIP_LIBRARY, else the usual names and prefixes */

    /* Called once, before the first managed allocation. */
    void (*on_managed)(void *userdata);
    /* Called once, on a thread of its own, when a call into the runtime has made no progress for
     * $BERTH_GPU_TIMEOUT. That call may never return: report the reason and _exit(). */
    void (*on_hang)(const char *reason, void *userdata);
    void *userdata;
};

struct device;

/* Returns 1 with a device, or 0 with NULL if the CPU is to be used: `error` then says why if that
 * is a fallback, and is empty if it was asked for. Only DEVICE_AUTO falls back, and only where
 * there is no runtime, no GPU or no GPU code at all.
 *
 * -ENODEV: no runtime or no GPU. -ENXIO: there are GPUs, but none at `address`. -ENOEXEC: the build
 * has no code for this GPU. */
int device_open(const struct device_options *options, struct device **ret, struct error *error);
void device_free(struct device *device);
DEFINE_CLEANUP(struct device *, device_free);

const struct device_info *device_info(const struct device *device);

/* Whether a kernel has faulted or managed memory was refused, after which the device is of no more
 * use to this process. */
bool device_has_faulted(const struct device *device);
