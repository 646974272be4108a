/* berthctl serve: an OpenAI endpoint that stays up while it shares the card. */

#include <signal.h>
#include <sys/signalfd.h>

#include "cli/verbs/verbs.h"
#include "gateway/proxy/proxy.h"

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

/* A key that was given is not repeated. */
static void announce(const struct front *front, bool as_json) {
    const char *key = front->made_key[0] ? front->made_key : NULL;

    if (as_json) {
        _cleanup_json_ cJSON *json = cJSON_CreateObject();
        json_set_string(json, "url", front->url);
        json_set_string(json, "key", key);
        json_set_string(json, "model", front->model_id);
        (void)json_print(stdout, json);
        return;
    }
    printf("OPENAI_BASE_URL=%s\n", front->url);
    if (key)
        printf("OPENAI_API_KEY=%s\n", key);
    (void)fflush(stdout);
}

static int serve(const struct serve_options *options, struct lease_options *lease_options,
                 struct client_lease *lease, int signal_fd) {
    _cleanup_(front_done) struct front front = FRONT_INIT;
    _cleanup_http_client_ struct http_client *client = NULL;
    struct error error;

    if (http_client_new(&client, &error) < 0 ||
        front_open(&front, options->listen, getenv("BERTH_API_KEY"), lease_options->model, &error) <
            0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    announce(&front, lease_options->client.json);

    return relay_run(&(struct relay){
        .front = &front,
        .lease = lease,
        .lease_options = lease_options,
        .client = client,
        .stop_fd = signal_fd,
        .wait_usec = lease_options->wait_usec,
        .idle_usec = options->idle_usec,
    });
}

/* The first signal stops the server in good order. A second one cuts the wait for the release. */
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

int verb_serve(int argc, char **argv) {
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
