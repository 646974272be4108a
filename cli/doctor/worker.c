/* What the doctor learns by running berth-worker: berthctl itself never loads a GPU's runtime. */
#include "cli/doctor/doctor.h"
#include "common/subprocess.h"
#include "common/text.h"

/* The worker times out on a hung GPU by itself. This limit is for a worker that is itself stuck. */
#define WORKER_TIMEOUT_USEC (20 * USEC_PER_MINUTE)
#define FAILURES_LISTED_MAX 8

/* Returns its exit status. */
static int run_worker(const char *const *argv, struct buffer *output, struct error *error) {
    _cleanup_subprocess_ struct subprocess worker = SUBPROCESS_INIT;
    int status = subprocess_run(&worker, argv, SUBPROCESS_CAPTURE, WORKER_TIMEOUT_USEC);

    buffer_append(output, worker.output.data, worker.output.size);
    describe_ending(buffer_string(&worker.errors), status, error);
    return status;
}

/* Returns the next line of the output that is a JSON object, or NULL at its end. Other lines are
 * skipped, because a runtime may print on standard output too. */
static cJSON *next_object(char **output) {
    cJSON *object = NULL;

    for (const char *line; (line = strsep(output, "\n"));)
        if (json_parse_object(line, strlen(line), &object) >= 0)
            return object;
    return NULL;
}

/* `code` is from the failure that `berth-worker info --json` prints, or empty if it crashed. */
static void report_unusable(const struct doctor_target *target, const char *code,
                            const char *reason) {
    const char *remedy = NULL;

    if (streq(code, "no_gpu_code")) {
        findings_add(target->findings, VERDICT_FAILED, "targets",
                     "install clang 19 and lld, or ROCm, and build Berth again for this target; "
                     "leases for other programs work without",
                     "%s", reason);
        return;
    }

    if (target->card->vendor == VENDOR_NVIDIA)
        remedy = "install NVIDIA's driver with its libcuda.so.1";
    else if (streq(code, "no_gpu"))
        remedy = "mend the device nodes first; else this ROCm is older than the chip, so install "
                 "a newer one, or set HSA_OVERRIDE_GFX_VERSION (11.0.0 for a 780M)";
    else if (streq(code, "no_runtime"))
        remedy = "install ROCm's HIP runtime, 6 or later; for one from pip or a tarball, name its "
                 "libamdhip64.so with --hip-library here and with hip-library in berth.conf";
    findings_add(target->findings, VERDICT_FAILED, "runtime", remedy, "%s", reason);
}

static void report_runtime(const struct doctor_target *target, const cJSON *info) {
    const char *override = json_get_string(info, "arch_override", NULL);
    const cJSON *item, *buffers = json_get(info, "buffers");
    _cleanup_buffer_ struct buffer targets = {0}, allocator = {0};

    findings_add(target->findings, VERDICT_OK, "runtime", NULL, "%s %s sees %s with %s",
                 target->card->vendor == VENDOR_AMD ? "HIP" : "CUDA",
                 json_get_string(info, "runtime_version", "?"), json_get_string(info, "name", "?"),
                 FORMAT_BYTES(json_get_u64(info, "memory", BYTES_UNKNOWN)));

    cJSON_ArrayForEach(item, json_get(json_get(info, "targets"), target->device))
        buffer_printf(&targets, " %s", cJSON_GetStringValue(item) ?: "?");
    findings_add(target->findings, override ? VERDICT_WARNING : VERDICT_OK, "targets",
                 override ? "unset it, unless ROCm then sees no GPU" : NULL,
                 "it is %s%s%s; built for%s", json_get_string(info, "arch", "?"),
                 override ? " by HSA_OVERRIDE_GFX_VERSION=" : "", override ?: "",
                 buffer_string(&targets));

    cJSON_ArrayForEach(item, json_get(info, "attributes"))
        buffer_printf(&allocator, "%s %d%s", item->string, cJSON_IsTrue(item),
                      item->next ? ", " : "; ");
    cJSON_ArrayForEach(item, buffers)
        buffer_printf(&allocator, "%s from %s%s", item->string, json_get_string(item, "call", "?"),
                      item->next ? ", " : "");
    findings_add(target->findings, VERDICT_OK, "allocator", NULL, "%s", buffer_string(&allocator));
}

void check_runtime(struct doctor_target *target) {
    const char *argv[] = {target->doctor->worker, "info", "--json", "--device",
                          target->device,         NULL};
    _cleanup_buffer_ struct buffer output = {0};
    const char *address;
    struct error error;

    int status = run_worker(argv, &output, &error);
    _cleanup_json_ cJSON *info = next_object(&(char *){output.data});
    if (status != 0 || !info) {
        report_unusable(target, json_get_string(info, "code", ""),
                        json_get_string(info, "error", error.message));
        return;
    }

    address = json_get_string(info, "addr", "");
    if (!streq(address, target->card->address)) {
        findings_add(target->findings, VERDICT_FAILED, "device filter",
                     "a GPU that is hidden from this user, as in a container, shifts the numbers "
                     "of the others: run the broker where its jobs run",
                     "the filter for %s gives the runtime %s", target->card->address, address);
        return;
    }

    report_runtime(target, info);
    target->info = TAKE_PTR(info);
}

/* The self-test's checks whose names begin alike. */
struct group {
    const char *prefix, *title;
    unsigned n_passed, n_failed;
    double worst_deviation;
};

static void take_check(const struct doctor_target *target, struct group *group,
                       const cJSON *check) {
    const char *name = json_get_string(check, "name", "");
    const char *verdict = json_get_string(check, "verdict", "");
    bool skipped = streq(verdict, "skipped");

    if (!startswith(name, group->prefix))
        return;
    if (streq(verdict, "passed")) {
        group->n_passed++;
        group->worst_deviation =
            MAX(group->worst_deviation, json_get_double(check, "deviation", 0));
        return;
    }

    group->n_failed += !skipped;
    if (skipped || group->n_failed <= FAILURES_LISTED_MAX)
        findings_add(target->findings, skipped ? VERDICT_SKIPPED : VERDICT_FAILED, group->title,
                     NULL, "%s: %s", name, json_get_string(check, "detail", ""));
}

static void report_group(const struct doctor_target *target, const struct group *group) {
    if (group->n_failed > FAILURES_LISTED_MAX)
        findings_add(target->findings, VERDICT_FAILED, group->title, NULL,
                     "%u in all, which berth-worker selftest lists; %u passed", group->n_failed,
                     group->n_passed);
    else if (group->n_passed > 0)
        findings_add(target->findings, VERDICT_OK, group->title, NULL,
                     "%u passed, at most %.1e from the CPU's results", group->n_passed,
                     group->worst_deviation);
}

/* The checks arrive one a line, because ROCm answers a GPU fault by aborting the process, and the
 * report must then say how far the self-test had got. */
void check_kernels(const struct doctor_target *target) {
    const struct doctor *doctor = target->doctor;
    const char *argv[9] = {doctor->worker, "selftest", "--json-lines", "--device", target->device};
    struct group groups[] = {
        {.prefix = "kernels", .title = "kernels"},
        {.prefix = "no-copy", .title = "no-copy gate"},
        {.prefix = "greedy", .title = "greedy parity"},
        {.prefix = "model", .title = "model"},
    };
    _cleanup_buffer_ struct buffer output = {0};
    char last[64] = "";
    size_t argc = 5;
    struct error error;
    int status;

    if (doctor->quick)
        argv[argc++] = "--quick";
    if (doctor->model) {
        argv[argc++] = "--model";
        argv[argc] = doctor->model;
    }
    status = run_worker(argv, &output, &error);

    char *rest = output.data;
    for (cJSON *check; (check = next_object(&rest)); cJSON_Delete(check)) {
        TEXT_COPY(last, json_get_string(check, "name", ""));
        for (size_t i = 0; i < ELEMENTSOF(groups); i++)
            take_check(target, &groups[i], check);
    }
    for (size_t i = 0; i < ELEMENTSOF(groups); i++)
        report_group(target, &groups[i]);

    if (status != 0)
        findings_add(target->findings, VERDICT_FAILED, "self-test", NULL, "%s%s%s", error.message,
                     *last ? "; the last check to end was " : "", last);
}

void check_speed(const struct doctor_target *target) {
    const char *argv[] = {target->doctor->worker, "selftest", "--speed", "--json", "--device",
                          target->device,         NULL};
    _cleanup_buffer_ struct buffer output = {0};
    struct error error;

    int status = run_worker(argv, &output, &error);
    _cleanup_json_ cJSON *speed = next_object(&(char *){output.data});
    findings_add(target->findings, status == 0 && speed ? VERDICT_OK : VERDICT_WARNING, "speed",
                 NULL, "%s", json_get_string(speed, "summary", error.message));
}
