/* berth-worker info: the device that a model would run on, and how its memory would be taken.
 * It loads no code and allocates nothing, so it may run while another program holds the card. */
#include "common/text.h"
#include "inference/device/describe.h"
#include "inference/device/memory.h"
#include "inference/verbs/verbs.h"

static void print_label(const char *label) {
    (void)printf("%-14s", label);
}

static void print_string(const char *label, const cJSON *info, const char *key) {
    const char *value = json_get_string(info, key, NULL);

    if (!value)
        return;
    print_label(label);
    (void)puts(PRINTABLE(value));
}

static void print_gpu(const cJSON *info) {
    const cJSON *item;

    print_string("Vendor", info, "vendor");
    print_string("Name", info, "name");
    print_string("Target", info, "arch");
    if (json_get(info, "overrides")) {
        print_label("");
        (void)printf("by %s\n", PRINTABLE(json_get_string(info, "overrides", "")));
    }
    print_string("PCI address", info, "addr");
    print_string("Runtime", info, "runtime_version");
    print_label("Units");
    (void)printf("%.0f\n", json_get_double(info, "units", 0));
    print_label("Memory");
    (void)puts(FORMAT_BYTES(json_get_u64(info, "memory", BYTES_UNKNOWN)));

    const cJSON *attributes = json_get(info, "attributes");
    cJSON_ArrayForEach(item, attributes) {
        print_label(item == attributes->child ? "Attributes" : "");
        (void)printf("%s %d\n", item->string, cJSON_IsTrue(item));
    }

    print_string("Allocation", info, "alloc");
    cJSON_ArrayForEach(item, json_get(info, "buffers")) {
        print_label("");
        (void)printf("%s: %s%s\n", item->string, json_get_string(item, "call", ""),
                     json_get_bool(item, "unified") ? ", unified" : "");
    }
}

static void print_info(const cJSON *info) {
    const cJSON *targets = json_get(info, "targets"), *runtime, *target;

    print_string("Device", info, "device");
    if (json_get(info, "vendor"))
        print_gpu(info);

    print_label("Memory limit");
    (void)printf("%s (%s)\n", FORMAT_BYTES(json_get_u64(info, "memory_limit", BYTES_UNKNOWN)),
                 json_get_string(info, "memory_limit_from", ""));

    cJSON_ArrayForEach(runtime, targets) {
        print_label(runtime == targets->child ? "Built for" : "");
        (void)printf("%s:%s", runtime->string, runtime->child ? "" : " none");
        cJSON_ArrayForEach(target, runtime)
            (void)printf(" %s", target->valuestring);
        (void)putchar('\n');
    }
}

static const char *failure_code(int r) {
    switch (r) {
    case -ELIBACC:
        return "no_runtime";
    case -ENODEV:
        return "no_gpu";
    case -ENOEXEC:
        return "no_gpu_code";
    default:
        return "failed";
    }
}

/* A program reads the cause here, because the runtime also writes to standard error. */
static void print_failure(int r, const struct error *error) {
    _cleanup_json_ cJSON *json = cJSON_CreateObject();

    json_set_string(json, "code", failure_code(r));
    json_set_string(json, "error", error->message);
    (void)json_print(stdout, json);
}

int verb_info(int argc, char **argv) {
    struct verb_options options = {.device.describe_only = true};
    const struct command_line command = {
        .name = "berth-worker info",
        .description = "Show the device that a model would run on, and how its memory is taken.",
        .examples = "berth-worker info\nBERTH_TRACE_ARCH=1 berth-worker info --device hip",
        .groups = (const struct option_group[]){{NULL, device_options, &options},
                                                {NULL, json_option, &options},
                                                {0}},
    };
    _cleanup_(device_freep) struct device *device = NULL;
    _cleanup_json_ cJSON *info = NULL;
    struct memory_limit limit;
    struct error error;
    int r;

    r = verb_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    r = verb_try_device(&options, &device, &error);
    if (r < 0) {
        if (options.json)
            print_failure(r, &error);
        return EXIT_FAILURE;
    }
    /* Opening a GPU checks BERTH_MEMORY_LIMIT. For the CPU it has to be checked here. */
    if (!device && memory_limit_resolve(NULL, &limit, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }

    info = device_describe(device);
    if (options.json)
        return json_print(stdout, info) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    print_info(info);
    return EXIT_SUCCESS;
}
