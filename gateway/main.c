/* berth-gateway: an OpenAI endpoint that stays up while it shares the card. Users start it as
 * `berthctl serve`. */

#include <signal.h>
#include <sys/signalfd.h>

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

static int serve(const struct serve_options *options, struct upstream *upstream, int signal_fd) {
    _cleanup_(gateway_port_done) struct gateway_port port = {0};
    _cleanup_http_client_ struct http_client *client = NULL;
    struct error error;

    int r = http_client_new(&client, &error);
    if (r >= 0)
        r = gateway_port_open(&port, options->listen, getenv("BERTH_API_KEY"), upstream->model_id,
                              &error);
    if (r < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    announce(&port, upstream->model_id, upstream->options.client.json);

    _cleanup_(proxy_done) struct proxy proxy = {
        .server = port.server,
        .client = client,
        .upstream = upstream,
        .wait_usec = upstream->options.wait_usec,
    };
    proxy_start(&proxy);
    return gateway_run(&proxy, signal_fd);
}

/* The first signal stops the server and ends the lease. A second one kills the process, which
 * spares the wait for the memory to come back. */
static int serve_until_signal(const struct serve_options *options, struct upstream *upstream) {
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

    int status = serve(options, upstream, fd);
    while (read(fd, &received, sizeof(received)) > 0)
        continue;
    (void)pthread_sigmask(SIG_UNBLOCK, &signals, NULL);

    client_lease_end(&upstream->lease);
    gateway_wait_while(&upstream->lease, CLIENT_LEASE_ENDING);
    return status;
}

static int run(int argc, char **argv) {
    struct serve_options options = {LISTEN_DEFAULT, USEC_INFINITY};
    struct lease_options lease_options = LEASE_OPTIONS_INIT;
    _cleanup_(upstream_done) struct upstream upstream = UPSTREAM_INIT;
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

    r = upstream_open(&upstream, &lease_options, options.idle_usec);
    if (r < 0) {
        (void)log_error_errno(r, "cannot prepare the lease: %m");
        return EXIT_FAILURE;
    }
    gateway_wait_while(&upstream.lease, CLIENT_LEASE_PREPARING);
    return client_lease_exit_status(&upstream.lease) ?: serve_until_signal(&options, &upstream);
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
