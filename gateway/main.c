/* berth-gateway: an OpenAI endpoint that stays up while it shares the card. Users start it as
 * `berthctl serve`. */

#include <signal.h>
#include <sys/signalfd.h>

#include "cli/blocking/lease.h"
#include "common/api/models.h"
#include "common/process.h"
#include "common/text.h"
#include "gateway/loop.h"
#include "gateway/routes/port.h"

#define LISTEN_DEFAULT "127.0.0.1:8000"

struct serve_options {
    const char *listen;
    usec_t idle_usec;
};

static const struct option_spec specs[] = {
    {"listen", "ADDR", option_string, offsetof(struct serve_options, listen),
     "PORT or HOST:PORT; by default " LISTEN_DEFAULT, NULL},
    {"idle", "T", option_duration, offsetof(struct serve_options, idle_usec),
     "give the card back after this long without a request", NULL},
    {0},
};

/* Prints what a client needs. A key that the user gave is left out, to keep it out of logs. */
static void announce(const struct gateway_port *port, const char *model_id, bool as_json) {
    const char *key = port->made_key[0] ? port->made_key : NULL;

    if (as_json) {
        _cleanup_json_ cJSON *json = cJSON_CreateObject();
        json_set_string(json, "url", port->url);
        json_set_string(json, "key", key);
        json_set_string(json, "model", model_id);
        (void)json_print(stdout, json);
        return;
    }
    printf("OPENAI_BASE_URL=%s\n", port->url);
    if (key)
        printf("OPENAI_API_KEY=%s\n", key);
    (void)fflush(stdout);
}

static int serve(const struct serve_options *options, struct lease_options *lease_options,
                 struct client_lease *lease, int signal_fd) {
    _cleanup_free_ char *model_id = api_model_id(lease_options->model);
    _cleanup_(gateway_port_done) struct gateway_port port = {0};
    _cleanup_http_client_ struct http_client *client = NULL;
    struct error error;

    int r = model_id ? http_client_new(&client, &error) : error_oom(&error);
    if (r >= 0)
        r = gateway_port_open(&port, options->listen, getenv("BERTH_API_KEY"), model_id, &error);
    if (r < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    announce(&port, model_id, lease_options->client.json);

    struct upstream upstream = {model_id, lease, lease_options, options->idle_usec};
    _cleanup_(proxy_done) struct proxy proxy = {
        .server = port.server,
        .client = client,
        .upstream = &upstream,
        .wait_usec = lease_options->wait_usec,
    };
    proxy_start(&proxy);
    return gateway_run(&proxy, signal_fd);
}

/* The first signal stops the server and ends the lease. A second one kills the process, which
 * spares the wait for the memory to come back. */
static int serve_until_signal(const struct serve_options *options,
                              struct lease_options *lease_options, struct client_lease *lease) {
    struct signalfd_siginfo received;
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    _cleanup_close_ int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0) {
        log_error("cannot watch for signals: %m");
        return EXIT_FAILURE;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    (void)pthread_sigmask(SIG_BLOCK, &signals, NULL);

    int status = serve(options, lease_options, lease, fd);
    while (read(fd, &received, sizeof(received)) > 0)
        continue;
    (void)pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    lease_finish(lease);
    return status;
}

static int run(int argc, char **argv) {
    struct serve_options options = {LISTEN_DEFAULT, USEC_INFINITY};
    struct lease_options lease_options = LEASE_OPTIONS_INIT;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;
    const struct command_line command = {
        .name = "berthctl serve",
        .description =
            "Serve a model over the OpenAI API, and yield the card to jobs between replies.\n"
            "Meanwhile requests wait; one that has waited for --wait gets a 503.\n"
            "The key is $BERTH_API_KEY, or one that is made and printed.",
        .examples = "berthctl serve --model model.gguf\n"
                    "berthctl serve --model model.gguf --listen 8081 --idle 10m --wait 2m",
        .groups = (const struct option_group[]){{"Model", model_option_specs, &lease_options},
                                                {"Server", specs, &options},
                                                {"Lease", lease_option_specs, &lease_options},
                                                {NULL, client_option_specs, &lease_options.client},
                                                {0}},
    };

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    if (!lease_options.model) {
        log_error("--model is required; see berthctl serve --help");
        return EXIT_USAGE;
    }

    lease_options.name = lease_options.name ?: "serve";
    lease_options.pinned = false;
    return lease_prepare(&lease, &lease_options, NULL)
               ?: serve_until_signal(&options, &lease_options, &lease);
}

int main(int argc, char **argv) {
    process_reserve_standard_streams();

    /* berthctl passes its whole command line, with the verb first. */
    int n_skipped = argc > 1 && streq(argv[1], "serve");
    int status = run(argc - n_skipped, argv + n_skipped);
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        log_error("cannot write the output: %m");
        return EXIT_FAILURE;
    }
    return status;
}
