/* berthctl doctor: checks the host and each card, from device nodes to a handoff. */
#include "cli/doctor/doctor.h"

#include <signal.h>

#include "cli/blocking/broker.h"
#include "cli/blocking/lease.h"
#include "cli/verbs/verbs.h"
#include "common/socket.h"
#include "common/text.h"
#include "probe/discover.h"

struct doctor_options {
    struct client_options client;
    const char *backend, *gpu, *sysroot, *model, *hip_library;
    usec_t wait_usec;
    bool quick;
};

#define MEMBER(name) offsetof(struct doctor_options, name)
static const struct option_spec specs[] = {
    {"gpu", "LIST", option_string, MEMBER(gpu),
     "these cards, as for berthd; by default the supported ones", NULL},
    {"gpu-backend", "B", option_keyword, MEMBER(backend),
     "auto, amd, nvidia or all; by default the running broker's",
     (const char *const[]){"auto", "amd", "nvidia", "all", NULL}},
    {"model", "FILE", option_string, MEMBER(model), "also compare this model's logits", NULL},
    {"hip-library", "FILE", option_string, MEMBER(hip_library),
     "the HIP runtime, if it is in no usual place", NULL},
    {"quick", NULL, option_bool, MEMBER(quick), "try only a few of the kernels, and time none",
     NULL},
    {"wait", "T", option_duration, MEMBER(wait_usec), "how long to wait for a busy card (1m)",
     NULL},
    {"sysroot", "DIR", option_string, MEMBER(sysroot), "read DIR/sys and DIR/proc instead", NULL},
    {0},
};

/* The status of the running broker, or NULL if there is none for the host that is examined. */
static cJSON *find_broker(const struct doctor_options *options, struct findings *findings) {
    _cleanup_free_ char *path = socket_path_client(options->client.socket);
    _cleanup_free_ char *sysroot = options->sysroot ? realpath(options->sysroot, NULL) : NULL;
    _cleanup_close_ int fd = path ? socket_connect(path) : -ENOMEM;
    _cleanup_json_ cJSON *status = NULL;

    if (fd == -EACCES)
        findings_add(findings, VERDICT_FAILED, "groups",
                     "join the group that owns its socket, and log in again",
                     "you may not use the running broker");
    if (fd < 0 || broker_status(path, &status) != 0)
        return NULL;
    if (options->sysroot && !streq(sysroot ?: "", json_get_string(status, "sysroot", "-")))
        return NULL;
    return TAKE_PTR(status);
}

static void enter_card(const struct card *card) {
    struct card_variable variables[CARD_VARIABLES_MAX];
    size_t count = card_environment(card, variables);

    for (const struct card_variable *variable = variables; variable < variables + count; variable++)
        if (variable->unset)
            (void)unsetenv(variable->name);
        else
            (void)setenv(variable->name, variable->value, 1);
}

/* Returns whether the lease is held. The reason for a refusal may name other people's jobs, so it
 * goes to standard error and not into the report. */
static bool take_lease(const struct doctor_target *target, const struct lease_options *options,
                       struct client_lease *lease) {
    if ((lease_prepare(lease, options, NULL) ?: lease_acquire(lease)) != 0) {
        findings_add(target->findings, VERDICT_FAILED, "lease",
                     "see the reason on standard error; try again later, or with a longer --wait",
                     "none was granted, so nothing has run on the card");
        return false;
    }
    (void)setenv("BERTH_LEASE", lease->id, 1);
    findings_add(target->findings, VERDICT_OK, "lease", NULL, "granted by %s broker",
                 target->leased ? "the running" : "a private");
    return true;
}

/* The doctor holds a lease from the running broker throughout, so that no job starts on the card
 * meanwhile. If no broker schedules the card, a private one grants that lease. It must then stop
 * before the handoff and floor checks start theirs, because only one broker can lock a card. */
static void examine_under_lease(struct doctor_target *target,
                                const struct doctor_options *options) {
    struct lease_options lease_options = LEASE_OPTIONS_INIT;
    struct private_broker broker = {.keeper = SUBPROCESS_INIT};
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;
    struct error error;
    bool held = false;

    lease_options.client.socket = target->leased ? options->client.socket : broker.socket;
    lease_options.gpu = target->card->address;
    lease_options.name = "doctor";
    lease_options.wait_usec = options->wait_usec;
    lease_options.quiet = true;

    if (!target->leased && private_broker_start(target, NULL, &broker, &error) < 0)
        findings_add(target->findings, VERDICT_FAILED, "lease", NULL, "%s", error.message);
    else
        held = take_lease(target, &lease_options, &lease);

    _cleanup_json_ cJSON *status = NULL;
    if (held && !target->leased && broker_status(broker.socket, &status) == 0)
        check_release_rule(target, status);

    struct counters idle = counters_read(target, 0);
    /* Even `berth-worker info` starts the runtime, so it too waits for the lease. */
    if (held)
        check_runtime(target);
    if (held && target->info) {
        check_kernels(target);
        check_allocations(target, idle);
        if (!options->quick)
            check_speed(target);
    } else if (held) {
        findings_add(target->findings, VERDICT_SKIPPED, "kernels", NULL,
                     "the worker cannot use the card");
    }

    if (held && !target->leased)
        lease_finish(&lease);
    child_done(&broker.keeper);
    if (held) {
        check_handoff(target);
        check_floor(target);
    }
    if (held && target->leased)
        lease_finish(&lease);
    (void)unsetenv("BERTH_LEASE");
}

static void examine_card(struct doctor *doctor, const struct doctor_options *options,
                         const struct card *card, const cJSON *status) {
    _cleanup_(card_reader_freep) struct card_reader *reader = NULL;

    if (card_reader_new(&doctor->probe, card, &reader) < 0) {
        findings_add(&doctor->findings, VERDICT_FAILED, "card", NULL, "out of memory");
        return;
    }

    struct doctor_target target = {
        .doctor = doctor,
        .findings = &doctor->findings,
        .card = card,
        .reader = reader,
        .device = card->vendor == VENDOR_AMD ? "hip" : "cuda",
        .leased = json_get_bool(status_find_card(status, card), "scheduled"),
    };
    if (!check_card(&target))
        return;
    if (target.leased)
        check_release_rule(&target, status);
    enter_card(card);
    examine_under_lease(&target, options);
    cJSON_Delete(target.info);
}

static void examine(struct doctor *doctor, const struct doctor_options *options,
                    const struct card_list *cards, const cJSON *status) {
    struct findings *findings = &doctor->findings;
    size_t n_examined = 0;

    check_system(doctor);
    findings_add(findings, status ? VERDICT_OK : VERDICT_WARNING, "broker",
                 status ? NULL : "berthctl service install", "%s%s",
                 status ? "berthd is running, version " : "none is running",
                 json_get_string(status, "version", ""));
    check_device_nodes(doctor, cards);

    for (const struct card *card = cards->cards; card < cards->cards + cards->n_cards; card++) {
        findings->card = card->id;
        if (card->scheduled && card->state == CARD_PRESENT) {
            examine_card(doctor, options, card, status);
            n_examined++;
        } else {
            findings_add(
                findings, VERDICT_SKIPPED, "card", NULL, "%s, %s: %s", card->id, card->name,
                card->scheduled ? card_state_to_string(card->state) : card->unscheduled_reason);
        }
    }

    findings->card = NULL;
    if (n_examined == 0)
        findings_add(findings, VERDICT_FAILED, "card",
                     cards->none_can_come
                         ? "run Berth on Linux itself; for an NVIDIA card, use --gpu-backend nvidia"
                         : "load the card's driver; --gpu-backend all looks for both vendors, and "
                           "--gpu all tries cards that are not supported",
                     "there is none to examine%s%s", *cards->warning.message ? ": " : "",
                     cards->warning.message);
}

static void doctor_done(struct doctor *doctor) {
    findings_done(&doctor->findings);
    free(doctor->berthd);
    free(doctor->berthctl);
    free(doctor->worker);
}

static int run(const struct doctor_options *options, struct error *error) {
    _cleanup_(doctor_done) struct doctor doctor = {.model = options->model,
                                                   .quick = options->quick};
    _cleanup_(card_list_done) struct card_list cards = {0};
    _cleanup_json_ cJSON *status = NULL;
    int backend, r;

    r = findings_init(&doctor.findings, options->client.json, options->model)
            ?: process_sibling_program("berthd", &doctor.berthd)
            ?: process_sibling_program("berthctl", &doctor.berthctl)
            ?: process_sibling_program("berth-worker", &doctor.worker);
    if (r < 0)
        return error_set(error, r, "cannot find Berth's other programs: %m");

    status = find_broker(options, &doctor.findings);
    backend = gpu_backend_from_string(options->backend ?: json_get_string(status, "backend", ""));
    r = probe_init(&doctor.probe, options->sysroot ?: json_get_string(status, "sysroot", NULL),
                   backend < 0 ? GPU_BACKEND_AUTO : backend, options->gpu, error);
    if (r < 0)
        return r;
    if (probe_discover(&doctor.probe, NULL, &cards) < 0)
        return error_oom(error);

    examine(&doctor, options, &cards, status);
    return findings_close(&doctor.findings);
}

int verb_doctor(int argc, char **argv) {
    struct doctor_options options = {.wait_usec = USEC_PER_MINUTE};
    const struct command_line command = {
        .name = "berthctl doctor",
        .description =
            "Check that this host can run Berth, say how to mend what it cannot, and try "
            "each card under a lease. The report holds no personal data.",
        .examples = "berthctl doctor\nberthctl doctor --model model.gguf > report.txt",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
    };
    struct error error;
    int r;

    r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    (void)signal(SIGCHLD, SIG_DFL);
    if (options.hip_library)
        (void)setenv("BERTH_HIP_LIBRARY", options.hip_library, 1);

    r = run(&options, &error);
    if (r < 0)
        log_error("%s", error.message);
    return r < 0 ? EXIT_FAILURE : r;
}
