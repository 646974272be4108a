/* The HIP runtime and the CUDA driver behind one table of calls. Private to this folder.
 *
 * HIP copied the driver API's shapes and result codes, so most calls need no adapter. Only
 * scalars and opaque handles cross here: no vendor's header is needed to build, and no struct
 * layout can differ between releases. */
#pragma once

#include "common/error.h"
#include "inference/device/info.h"

/* These numbers are the same in HIP and CUDA. */
enum {
    RESULT_SUCCESS = 0,
    RESULT_OUT_OF_MEMORY = 2,
    RESULT_NO_DEVICE = 100,
    RESULT_INVALID_DEVICE = 101,
    RESULT_NO_BINARY = 209,
    RESULT_NOT_FOUND = 500,
    RESULT_ILLEGAL_ADDRESS = 700,
    RESULT_OUT_OF_RESOURCES = 701,
    RESULT_LAUNCH_FAILURE = 719,

    STREAM_NON_BLOCKING = 1,
    CAPTURE_THREAD_LOCAL = 1,
};

struct runtime_calls {
    int (*init)(unsigned flags);
    int (*version)(int *ret);
    int (*device_count)(int *ret);
    int (*device_get)(int *ret_id, int ordinal);
    int (*device_attribute)(int *ret, int attribute, int id);
    int (*device_name)(char *out, int capacity, int id);
    int (*device_address)(char *out, int capacity, int id);
    int (*device_memory)(size_t *ret, int id);
    int (*device_wait)(void);

    int (*alloc)(void **ret, size_t size);
    int (*alloc_host)(void **ret, size_t size, unsigned flags);
    int (*free)(void *data);
    int (*free_host)(void *data);
    int (*fill)(void *to, unsigned char value, size_t size, void *stream);

    int (*stream_new)(void **ret, unsigned flags);
    int (*stream_free)(void *stream);
    int (*stream_wait)(void *stream);
    int (*event_new)(void **ret, unsigned flags);
    int (*event_free)(void *event);
    int (*event_record)(void *event, void *stream);
    int (*event_wait)(void *event);
    int (*event_elapsed)(float *ret_msec, void *start, void *end);

    int (*module_load)(void **ret, const void *image);
    int (*module_unload)(void *module);
    int (*module_function)(void **ret, void *module, const char *name);
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  void *stream, void **parameters, void **extra);

    int (*capture_begin)(void *stream, int mode);
    int (*capture_end)(void *stream, void **ret_graph);
    int (*graph_instantiate)(void **ret_executable, void *graph, unsigned long long flags);
    int (*graph_free)(void *graph);
    int (*executable_launch)(void *executable, void *stream);
    int (*executable_free)(void *executable);

    struct {
        const char *(*result_name)(int result);
        int (*get_device)(int *ret_id);
        int (*set_device)(int id);
        int (*properties)(void *out, int id);
        int (*properties_before_6)(void *out, int id);
        int (*alloc_managed)(void **ret, size_t size, unsigned flags);
        int (*advise)(const void *data, size_t size, int advice, int id);
        int (*copy)(void *to, const void *from, size_t size, int kind, void *stream);
    } hip;

    struct {
        int (*result_name)(int result, const char **ret);
        int (*context_retain)(void **ret, int id);
        int (*context_release)(int id);
        int (*get_context)(void **ret);
        int (*set_context)(void *context);
        int (*copy)(void *to, const void *from, size_t size, void *stream);
    } cuda;
};

/* What a thread has as its current device. */
union runtime_current {
    int id;        /* HIP */
    void *context; /* CUDA */
};

/* The operations in which HIP and CUDA differ. Except for load(), those that return int return the
 * runtime's result code. */
struct runtime {
    enum device_kind kind;
    const char *vendor, *label;

    /* `library` may be NULL. Returns 0 or a negative errno, which is -ENODEV if there is no GPU. */
    int (*load)(const char *library, struct runtime_calls *calls, void **ret_handle,
                struct error *error);
    const char *(*result_name)(const struct runtime_calls *calls, int result);
    /* Fills in the target, the unit count and the attributes. */
    int (*describe)(const struct runtime_calls *calls, int id, struct device_info *info);

    int (*attach)(const struct runtime_calls *calls, int id, union runtime_current *ret);
    void (*detach)(const struct runtime_calls *calls, int id); /* may be NULL */
    /* Makes `wanted` the thread's current device, and stores the previous one in *ret_previous. */
    int (*bind)(const struct runtime_calls *calls, union runtime_current wanted,
                union runtime_current *ret_previous);

    int (*copy)(const struct runtime_calls *calls, void *to, const void *from, size_t size,
                void *stream);
};

/* For the lists of calls in hip.h and cuda.h. */
#define RUNTIME_SYMBOL(member, function) {#function, offsetof(struct runtime_calls, member), false},
#define RUNTIME_SYMBOL_OPTIONAL(member, function) \
    {#function, offsetof(struct runtime_calls, member), true},
