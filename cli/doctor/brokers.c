/* The broker's two main promises, tried on a berthd of the doctor's own. */
#include "cli/blocking/broker.h"
#include "cli/doctor/doctor.h"
#include "client/broker/exit-status.h"
#include "common/socket.h"
#include "common/text.h"

#define BROKER_WAIT_USEC (30 * USEC_PER_SEC)
#define POLL_USEC (5 * USEC_PER_MSEC)
/* 1 PiB */
#define IMPOSSIBLE_FLOOR_MIB "1073741824"

/* Prints the socket's path, and runs the broker until its own input ends. That input also ends if
 * the doctor is killed, so no broker or folder is left behind. */
static const char keeper_script[] =
    "trap '' INT HUP PIPE; folder=$(mktemp -d /tmp/berth-doctor-XXXXXX) || exit\n"
    "\"$@\" --state-dir \"$folder\" --socket \"$folder/socket\" >&2 &\n"
    "echo \"$folder/socket\"; read -r _; kill $! 2>/dev/null; wait; rm -rf \"$folder\"";

static bool is_listening(const char *path) {
    _cleanup_close_ int fd = socket_connect(path);

    return fd >= 0;
}

int private_broker_start(const struct doctor_target *target, const char *floor_mib,
                         struct private_broker *broker, struct error *error) {
    const struct doctor *doctor = target->doctor;
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + BROKER_WAIT_USEC;
    const char *argv[20] = {
        "sh",
        "-c",
        keeper_script,
        "sh",
        doctor->berthd,
        "--config",
        "/dev/null",
        "--gpu",
        target->card->address,
        "--gpu-backend",
        vendor_to_string(target->card->vendor),
    };
    size_t argc = 11;
    int r;

    if (*doctor->probe.sysroot.path) {
        argv[argc++] = "--sysroot";
        argv[argc++] = doctor->probe.sysroot.path;
    }
    if (floor_mib) {
        argv[argc++] = "--headroom-mib";
        argv[argc++] = floor_mib;
    }
    if (target->leased)
        argv[argc] = "--nested";

    broker->keeper = SUBPROCESS_INIT;
    r = child_start(&broker->keeper, argv, error)
            ?: child_read_line(&broker->keeper, broker->socket, sizeof(broker->socket), error);
    while (r >= 0 && !is_listening(broker->socket)) {
        if (now_usec(CLOCK_MONOTONIC) > deadline_usec) {
            (void)child_finish(&broker->keeper, error);
            r = -ETIMEDOUT;
        }
        (void)usleep(POLL_USEC);
    }
    return r < 0 ? error_set(error, r, "no private broker: %s", error->message) : 0;
}

/* Starts `berthctl lease` on a shell script, which has the worker as $1 and its device as $2. */
static int start_job(const struct doctor_target *target, const struct private_broker *broker,
                     const char *script, struct subprocess *child, struct error *error) {
    const struct doctor *doctor = target->doctor;
    const char *argv[] = {
        "env",          "-u",           "BERTH_LEASE",  doctor->berthctl,
        "lease",        "--socket",     broker->socket, "--as",
        "doctor",       "--wait",       "40s",          "--",
        "sh",           "-c",           script,         "sh",
        doctor->worker, target->device, NULL,
    };

    return child_start(child, argv, error);
}

/* Returns once the job holds its memory. */
static int start_first_job(const struct doctor_target *target, const struct private_broker *broker,
                           struct subprocess *child, struct error *error) {
    const char *script = target->info ? "exec \"$1\" allocate --device \"$2\" --alloc device "
                                        "--size-mib " TRIAL_MIB_TEXT
                                      : "echo ready; exec cat";
    char line[32];
    int r;

    r = start_job(target, broker, script, child, error)
            ?: child_read_line(child, line, sizeof(line), error);
    if (r < 0)
        return r;
    child_cue(child);
    return child_read_line(child, line, sizeof(line), error);
}

static int await_waiter(const struct private_broker *broker, struct error *error) {
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + BROKER_WAIT_USEC;

    while (now_usec(CLOCK_MONOTONIC) < deadline_usec) {
        _cleanup_json_ cJSON *status = NULL;

        if (broker_status(broker->socket, &status) != 0)
            return error_set(error, EIO, "the private broker stopped answering");
        if (cJSON_GetArraySize(json_get(status, "waiting")) > 0)
            return 0;
        (void)usleep(POLL_USEC);
    }
    return error_set(error, ETIMEDOUT, "the second job was not made to wait");
}

/* Judges the handoff by the doctor's own reading of the counters, not by what the broker says. */
static int hand_over(const struct doctor_target *target, const struct private_broker *broker,
                     usec_t *ret_usec, struct error *error) {
    _cleanup_child_ struct subprocess second = SUBPROCESS_INIT;
    _cleanup_child_ struct subprocess first = SUBPROCESS_INIT;
    struct counters before = counters_read(target, 0);
    usec_t cue_usec;
    char line[32];
    int r;

    r = start_first_job(target, broker, &first, error)
            ?: start_job(target, broker, "echo started", &second, error)
            ?: await_waiter(broker, error);
    if (r < 0)
        return r;

    cue_usec = now_usec(CLOCK_MONOTONIC);
    child_end_input(&first);
    r = child_read_line(&second, line, sizeof(line), error);
    if (r < 0)
        return error_set(error, r, "the second job never started: %s", error->message);
    *ret_usec = now_usec(CLOCK_MONOTONIC) - cue_usec;

    if (!counters_are_back(before, counters_read(target, 0)))
        return error_set(error, EBUSY,
                         "the second job started before the first one's memory was back");
    return child_finish(&first, error) == 0 ? 0 : -EIO;
}

void check_handoff(const struct doctor_target *target) {
    struct private_broker broker;
    usec_t handoff_usec = 0;
    struct error error;
    int r;

    r = private_broker_start(target, NULL, &broker, &error)
            ?: hand_over(target, &broker, &handoff_usec, &error);
    child_done(&broker.keeper);

    if (r < 0)
        findings_add(target->findings, VERDICT_FAILED, "handoff", NULL, "%s", error.message);
    else
        findings_add(target->findings, VERDICT_OK, "handoff", NULL,
                     "a job waited behind one that held %s, and started %s after that one's end",
                     target->info ? FORMAT_BYTES(TRIAL_BYTES) : "no memory",
                     FORMAT_DURATION(handoff_usec));
}

/* Status 75 alone could also be a timeout, so this asks the broker for its reason's code. */
static bool refuses_as_too_large(const struct private_broker *broker) {
    _cleanup_(wire_done) struct wire wire = WIRE_INIT(socket_connect(broker->socket));
    _cleanup_json_ cJSON *request = message_new(MESSAGE_ACQUIRE), *reply = NULL;

    json_set_string(request, "engine", "doctor");
    return wire.fd >= 0 && wire_send(&wire, request) >= 0 &&
           wire_receive(&wire, now_usec(CLOCK_MONOTONIC) + BROKER_WAIT_USEC, &reply) >= 0 &&
           refusal_from_string(json_get_string(reply, "code", "")) == REFUSAL_TOO_LARGE;
}

static int expect_refusal(const struct doctor_target *target, const struct private_broker *broker,
                          struct error *error) {
    _cleanup_child_ struct subprocess job = SUBPROCESS_INIT;
    int r = start_job(target, broker, "exit 0", &job, error);

    if (r < 0)
        return r;
    r = child_finish(&job, error);
    if (r == 0)
        return error_set(error, EIO, "a job ran under a floor that no host can meet");
    return r == EXIT_NO_LEASE && refuses_as_too_large(broker) ? 0 : -EIO;
}

void check_floor(const struct doctor_target *target) {
    struct private_broker broker;
    struct error error;
    int r;

    if (!target->card->apu) {
        findings_add(target->findings, VERDICT_SKIPPED, "RAM floor", NULL,
                     "only an APU's leases have one");
        return;
    }

    r = private_broker_start(target, IMPOSSIBLE_FLOOR_MIB, &broker, &error)
            ?: expect_refusal(target, &broker, &error);
    child_done(&broker.keeper);
    findings_add(target->findings, r < 0 ? VERDICT_FAILED : VERDICT_OK, "RAM floor", NULL, "%s",
                 r < 0 ? error.message
                       : "under an impossible one, a job was refused with status 75 and never ran");
}
