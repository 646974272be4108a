/* berth-worker allocate: takes GPU memory on cue, so that another program can watch the counters.
 */
#include "inference/device/describe.h"
#include "inference/device/stream.h"
#include "inference/verbs/verbs.h"

#define SIZE_DEFAULT_BYTES (256 * MIB)

struct arguments {
    struct verb_options shared;
    uint64_t size_bytes;
    bool staging;
};

static const struct option_spec specs[] = {
    {"size-mib", "N", option_mib, offsetof(struct arguments, size_bytes), "how much to take (256)",
     NULL},
    {"staging", NULL, option_bool, offsetof(struct arguments, staging),
     "take it as for a staging buffer, and not as for weights", NULL},
    {0},
};

static void say(const char *line) {
    (void)puts(line);
    (void)fflush(stdout);
}

/* Returns false at the end of the input. */
static bool await_line(void) {
    int c;

    while ((c = getchar()) != EOF && c != '\n')
        ;
    return c != EOF;
}

/* Writes to the buffer too, because a driver need not back memory that nothing has touched. */
static int take(struct device *device, struct stream *stream, enum memory_use use,
                size_t size_bytes, struct device_buffer *ret, struct error *error) {
    int r = device_buffer_alloc(device, use, size_bytes, ret, error);

    if (r < 0)
        return r;
    if (use != MEMORY_STAGING)
        stream_fill(stream, ret->data, 1, size_bytes);
    return stream_wait(stream, error);
}

static int serve(struct device *device, enum memory_use use, size_t size_bytes,
                 struct error *error) {
    _cleanup_(stream_freep) struct stream *stream = NULL;
    /* These are never freed, so that the caller sees the driver take them back after the exit. */
    struct device_buffer warm_up, buffer;
    int r;

    /* The runtime allocates its own queues and buffers with its first work. Do some work before
     * "ready", so that the caller does not count them. */
    r = stream_new(device, &stream, error);
    if (r >= 0)
        r = take(device, stream, use, 1, &warm_up, error);
    if (r < 0)
        return r;
    say("ready");
    if (!await_line())
        return 0;

    r = take(device, stream, use, size_bytes, &buffer, error);
    if (r < 0)
        return r;
    say(device_allocation_call(device_info(device), use));
    while (await_line())
        ;
    return 0;
}

int verb_allocate(int argc, char **argv) {
    struct arguments arguments = {.size_bytes = SIZE_DEFAULT_BYTES};
    const struct command_line command = {
        .name = "berth-worker allocate",
        .description =
            "Open the GPU and print \"ready\". On a line of input, take memory and print "
            "the call that gave it. Exit at the end of the input.",
        .examples = "berthctl lease -- berth-worker allocate --alloc managed --size-mib 2G",
        .groups = (const struct option_group[]){{NULL, specs, &arguments},
                                                {NULL, device_options, &arguments.shared},
                                                {0}},
    };
    _cleanup_(device_freep) struct device *device = NULL;
    struct error error;
    int r;

    r = verb_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    if (verb_open_device(&arguments.shared, &device) < 0)
        return EXIT_FAILURE;

    r = device ? serve(device, arguments.staging ? MEMORY_STAGING : MEMORY_RESIDENT,
                       arguments.size_bytes, &error)
               : error_set(&error, ENODEV, "there is no GPU to allocate on");
    if (r < 0)
        log_error("%s", error.message);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
