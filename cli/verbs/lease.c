/* berthctl lease: a turn on a card, for a job, for the calling shell, or for later steps to join.
 */
#include "cli/blocking/broker.h"
#include "cli/job/calling-shell.h"
#include "cli/job/detaching.h"
#include "cli/job/supervise.h"
#include "cli/verbs/verbs.h"
#include "client/launch/command.h"
#include "client/lease/request.h"
#include "common/terminal.h"
#include "common/text.h"

struct scope_options {
    usec_t ttl_usec;
    unsigned owner;
    int64_t uid; /* or -1 */
    const char *cgroup;
    bool detach, export;
    const char *join;
};

static int option_ttl(const struct option_spec *spec, const char *value, void *member,
                      struct error *error) {
    const usec_t *usec = member;

    int r = option_duration(spec, value, member, error);
    if (r >= 0 && (*usec == 0 || *usec == USEC_INFINITY))
        return error_set(error, ERANGE, "it must be more than 0, and not for ever");
    return r;
}

static int option_pid(const struct option_spec *spec, const char *value, void *member,
                      struct error *error) {
    int r = option_unsigned(spec, value, member, error);
    return r >= 0 && *(unsigned *)member == 0 ? error_set(error, ERANGE, "0 is no PID") : r;
}

static int option_uid(_unused_ const struct option_spec *spec, const char *value, void *member,
                      struct error *error) {
    uint64_t uid;

    if (parse_u64(value, &uid) < 0 || uid >= (uid_t)-1)
        return error_set(error, EINVAL, "\"%s\" is not a user's number", value);
    *(int64_t *)member = (int64_t)uid;
    return 0;
}

#define MEMBER(name) offsetof(struct scope_options, name)
static const struct option_spec scope_specs[] = {
    {"ttl", "T", option_ttl, MEMBER(ttl_usec), "end the lease this long after its grant", NULL},
    {"owner", "PID", option_pid, MEMBER(owner), "end it with this process, not the calling shell",
     NULL},
    {"detach", NULL, option_bool, MEMBER(detach), "let it outlive the shell; needs --ttl", NULL},
    {"export", NULL, option_bool, MEMBER(export),
     "print a job's environment for eval, not just the id", NULL},
    {"cgroup", "NAME", option_nonempty, MEMBER(cgroup),
     "the user's processes in a cgroup of this name are members", NULL},
    {"uid", "UID", option_uid, MEMBER(uid), "as root, take the lease for this user", NULL},
    {"join", "ID", option_nonempty, MEMBER(join), "later, run a JOB under that lease", NULL},
    {0},
};

static const char *find_conflict(const struct job_options *options,
                                 const struct scope_options *scope, bool has_job) {
    if (has_job && scope->ttl_usec > 0)
        return "--ttl is for a lease with no job; --max-time limits a job";
    if (has_job && (scope->owner > 0 || scope->detach || scope->export))
        return "--owner, --detach and --export are for a lease with no job";
    if (has_job && (scope->cgroup || scope->uid >= 0))
        return "--cgroup and --uid are for a lease with no job";
    if (!has_job && scope->join)
        return "--join needs a job: berthctl lease --join ID -- JOB";
    if (scope->join && (options->lease.model || options->lease.worker))
        return "--join uses the lease's own worker; give --model when taking the lease";
    if (options->containers.n_items > 0 && (!has_job || scope->join))
        return "--container is for a job with a lease of its own";
    if (scope->detach && scope->ttl_usec == 0)
        return "--detach needs --ttl, so that a forgotten lease ends";
    if (scope->detach && scope->owner > 0)
        return "--detach and --owner exclude each other";
    return NULL;
}

static int find_calling_shell(unsigned *ret) {
    pid_t pid;

    int r = calling_shell_find(&pid);
    if (r < 0)
        return log_error_errno(r, "no calling shell to hold the lease for; give a job, --owner, "
                                  "or --detach --ttl");
    *ret = (unsigned)pid;
    return 0;
}

static int print_exports(const cJSON *environment) {
    _cleanup_buffer_ struct buffer script = {0};
    const cJSON *variable;

    cJSON_ArrayForEach(variable, environment) {
        const char *value = cJSON_GetStringValue(variable);

        buffer_puts(&script, value ? "export " : "unset ");
        shell_quote(&script, variable->string);
        if (value) {
            buffer_putc(&script, '=');
            shell_quote(&script, value);
        }
        buffer_puts(&script, ";\n");
    }
    return print_text(&script);
}

static int print_grant(const struct client_lease *lease, const struct scope_options *scope) {
    if (scope->export)
        return print_exports(json_get(lease->grant, "env"));
    return lease->options->client.json ? print_json(lease->grant) : print_line("%s", lease->id);
}

static int lease_for_later(struct client_lease *lease, struct scope_options *scope) {
    if (!scope->detach && scope->owner == 0 && find_calling_shell(&scope->owner) < 0)
        return EXIT_USAGE;
    if (scope->owner > 0)
        json_set_int(lease->request, "owner", scope->owner);
    if (scope->ttl_usec > 0)
        json_set_seconds(lease->request, "ttl", scope->ttl_usec);

    if (scope->uid >= 0)
        json_set_int(lease->request, "uid", scope->uid);
    json_set_string(lease->request, "cgroup", scope->cgroup);

    int status = lease_acquire(lease);
    if (status != 0)
        return status;

    /* If the id cannot be printed, nobody could release the lease later, so end it now. */
    (void)signal(SIGPIPE, SIG_IGN);
    status = print_grant(lease, scope);
    if (status != 0)
        lease_finish(lease);
    return status;
}

/* The lease has its own owner or ttl, so the job needs no wrapper, and berthctl execs it. */
static int join(const struct client_options *client, const char *id, char *const *argv) {
    _cleanup_(command_done) struct command job = COMMAND_INIT;
    _cleanup_json_ cJSON *request = message_new(MESSAGE_JOIN), *grant = NULL;
    _cleanup_free_ char *socket_path = broker_socket_path(client->socket);
    struct error error;

    if (command_init(&job, argv, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_CANNOT_START;
    }
    json_set_string(request, "lease", id);
    json_set_int(request, "pid", getpid());

    int status = broker_ask(socket_path, request, BROKER_TIMEOUT_USEC, &grant);
    if (status != 0)
        return status == EXIT_FAILURE ? EXIT_NO_LEASE : status;
    grant_complete_environment(grant, socket_path);
    (void)command_exec(&job, grant, &error);
    log_error("%s", error.message);
    return EXIT_CANNOT_START;
}

int verb_lease(int argc, char **argv) {
    _cleanup_job_options_ struct job_options options = JOB_OPTIONS_INIT;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;
    struct scope_options scope = {.uid = -1};
    const struct command_line command = {
        .name = "berthctl lease",
        .operands = "[-- JOB...]",
        .operands_are_command = true,
        .description = "Wait for a card, run the job on it, and report whether its memory came "
                       "back. The job is never interrupted for another. With no job, print the "
                       "lease's id and hold it for the calling shell.\n\n"
                       "The exit status is the job's, or 75 if it got no lease and never ran.",
        .examples = "berthctl lease -- python train.py\n"
                    "berthctl lease --priority batch --wait 2h --host-mib 40G -- ./render.sh\n"
                    "berthctl lease --model model.gguf -- python uses_openai.py\n"
                    "id=$(berthctl lease --detach --ttl 1h)\n"
                    "berthctl lease --join \"$id\" -- make test",
        .groups =
            (const struct option_group[]){
                {NULL, client_option_specs, &options.lease.client},
                {"The request", lease_option_specs, &options.lease},
                {"A model for the job, at $OPENAI_BASE_URL", model_option_specs, &options.lease},
                {"The job", job_option_specs, &options},
                {"With no job", scope_specs, &scope},
                {0},
            },
    };

    bool job_announced = streq(argv[argc - 1], "--");
    int n_words = options_parse(&command, argc, argv);
    if (n_words < 0)
        return options_exit_status(n_words);

    const char *conflict = job_announced && n_words == 0
                               ? "no job follows \"--\""
                               : find_conflict(&options, &scope, n_words > 0);
    if (conflict) {
        log_error("%s", conflict);
        return EXIT_USAGE;
    }
    if (n_words > 0 && detaching_check(argv, options.containers.n_items > 0) < 0)
        return EXIT_USAGE;
    if (scope.join)
        return join(&options.lease.client, scope.join, argv);

    int status = lease_prepare(&lease, &options.lease, n_words > 0 ? argv : NULL);
    if (status != 0)
        return status;
    if (n_words > 0)
        return supervise(&options, &lease, argv);
    drain_options_announce(&options.drain, lease.request);
    return lease_for_later(&lease, &scope);
}
