/* One GPU, through the HIP runtime or the CUDA driver, whichever this host can load.
 *
 * Every call here and in the headers beside it acts on the device that owns its arguments, from
 * any thread, and leaves that thread's current device as it found it. A device outlives its
 * buffers, streams, events and graphs. */
#pragma once

#include "inference/device/environment.h"
#include "inference/device/handle.h"

/* DEVICE_AUTO becomes what $BERTH_DEVICE says, if that is set. Returns the kind, or -EINVAL. */
int device_kind_resolve(enum device_kind kind, struct error *error);

/* A zeroed struct asks for the first GPU that works. The strings need not outlive the call. */
struct device_options {
    enum device_kind kind; /* DEVICE_AUTO defers to $BERTH_DEVICE */
    enum alloc_mode alloc;
    const char *address;     /* the leased card; any other is refused */
    const char *vendor;      /* that card's; DEVICE_AUTO then tries only its runtime */
    const char *hip_library; /* else $BERTH_HIP_LIBRARY, else the usual names and prefixes */
    /* Load no code, and take no queue or memory. Such a device can only be described and freed. */
    bool describe_only;

    /* Called once, before the first managed allocation. */
    void (*on_managed)(void *userdata);
    /* Called once, on a thread of its own, when a call into the runtime has made no progress for
     * $BERTH_GPU_TIMEOUT. That call may never return: report the reason and _exit(). */
    void (*on_hang)(const char *reason, void *userdata);
    void *userdata;
};

/* Call device_prepare_environment() first.
 *
 * Returns 1 with a device, or 0 with NULL if the CPU is to be used. In that case `error` gives the
 * reason for the fallback, or is empty if the CPU was asked for. Only DEVICE_AUTO falls back, and
 * only where there is no runtime, no GPU or no GPU code at all.
 *
 * -ELIBACC: no usable runtime. -ENODEV: no GPU. -ENXIO: there are GPUs, but none at `address`.
 * -ENOEXEC: the build has no code for this GPU. */
int device_open(const struct device_options *options, struct device **ret, struct error *error);
void device_free(struct device *device);
DEFINE_CLEANUP(struct device *, device_free);
