/* berthctl generate: one prompt, one lease, and the continuation on standard output.
 *
 * No signal is caught. However this process ends, its connection closes, which ends the lease and
 * stops the worker. */

#include <math.h>

#include "cli/blocking/prompt.h"
#include "cli/blocking/worker.h"
#include "cli/verbs/verbs.h"
#include "common/api/models.h"
#include "common/text.h"

#define UNSET UINT64_MAX

struct generate_options {
    bool raw, no_thinking;
    const char *system;
    uint64_t max_tokens, top_k, seed;
    double temperature, top_p, min_p; /* NAN if unset */
    struct option_strings stops;
};

#define MEMBER(name) offsetof(struct generate_options, name)

static const struct option_spec specs[] = {
    {"raw", NULL, option_bool, MEMBER(raw), "continue the prompt as it is, with no chat template",
     NULL},
    {"system", "TEXT", option_string, MEMBER(system), "a system message", NULL},
    {"no-thinking", NULL, option_bool, MEMBER(no_thinking), "ask a thinking model not to", NULL},
    {"max-tokens", "N", option_u64, MEMBER(max_tokens), "stop after this many tokens", NULL},
    {"stop", "TEXT", option_strings, MEMBER(stops), "stop before this text; may be repeated", NULL},
    {"temperature", "X", option_double, MEMBER(temperature), "0 always takes the likeliest token",
     NULL},
    {"top-k", "N", option_u64, MEMBER(top_k), "draw from the N likeliest tokens", NULL},
    {"top-p", "X", option_double, MEMBER(top_p), "draw from the likeliest that add up to X", NULL},
    {"min-p", "X", option_double, MEMBER(min_p), "draw from those X times as likely as the best",
     NULL},
    {"seed", "N", option_u64, MEMBER(seed), "draw the same tokens each time", NULL},
    {0},
};

struct generator {
    struct generate_options options;
    struct lease_options lease_options;
    struct client_lease lease;
    struct buffer prompt;

    bool to_terminal, has_output;
    FILE *open_line;      /* the stream whose last line has not been ended */
    struct error failure; /* that came in the stream */
    bool cut_short;
};

static void generator_done(struct generator *generator) {
    client_lease_done(&generator->lease);
    buffer_done(&generator->prompt);
    free(generator->options.stops.items);
}

static int check_option_texts(const struct generate_options *options) {
    int r = options->system
                ? prompt_check_text("--system", options->system, strlen(options->system))
                : 0;

    for (size_t i = 0; r >= 0 && i < options->stops.n_items; i++)
        r = prompt_check_text("--stop", options->stops.items[i], strlen(options->stops.items[i]));
    return r;
}

/* The input is left alone, because it may belong to a loop that runs berthctl for each line. */
static bool warn_of_unused_input(void) {
    bool waiting = prompt_input_is_waiting();

    if (waiting)
        log_warning("the text on standard input was not used; put - in the prompt where it "
                    "belongs, or add </dev/null");
    return waiting;
}

static void add_message(cJSON *messages, const char *role, const char *content) {
    cJSON *message = json_set_object(messages, NULL);

    json_set_string(message, "role", role);
    json_set_string(message, "content", content);
}

/* An option that was not given is sent as null, which asks the worker for its default. */
static char *format_request(const struct generator *generator) {
    const struct generate_options *options = &generator->options;
    _cleanup_json_ cJSON *json = cJSON_CreateObject();

    if (options->raw) {
        json_set_string(json, "prompt", buffer_string(&generator->prompt));
    } else {
        cJSON *messages = json_set_array(json, "messages");
        if (options->system)
            add_message(messages, "system", options->system);
        add_message(messages, "user", buffer_string(&generator->prompt));
        json_set_string(json, "reasoning_effort", options->no_thinking ? "none" : NULL);
    }

    json_set_bool(json, "stream", !generator->lease_options.client.json);
    json_set_u64(json, "max_tokens", options->max_tokens);
    json_set_u64(json, "top_k", options->top_k);
    json_set_u64(json, "seed", options->seed);
    json_set_double(json, "temperature", options->temperature);
    json_set_double(json, "top_p", options->top_p);
    json_set_double(json, "min_p", options->min_p);
    cJSON *stops = json_set_array(json, "stop");
    for (size_t i = 0; i < options->stops.n_items; i++)
        json_set_string(stops, NULL, options->stops.items[i]);
    return json_format(json);
}

/* Escapes control characters, so that a model cannot drive the terminal. Newlines and tabs stay. */
static void append_escaped(struct buffer *out, const char *text) {
    while (*text) {
        size_t size = strcspn(text, "\n\t");
        _cleanup_free_ char *part = strndup(text, size);

        text_append_printable(out, part ?: "");
        text += size;
        if (*text)
            buffer_putc(out, *text++);
    }
}

/* Adds no newline to standard output unless it is a terminal, so a program gets the exact text. */
static void end_line(struct generator *generator) {
    FILE *stream = TAKE_PTR(generator->open_line);

    if (stream == stderr || (stream == stdout && generator->to_terminal))
        (void)fputc('\n', stream);
}

static int show(struct generator *generator, FILE *stream, const char *text) {
    _cleanup_buffer_ struct buffer escaped = {0};

    if (isempty(text))
        return 0;
    generator->has_output |= stream == stdout;
    if (generator->open_line != stream)
        end_line(generator);
    generator->open_line = text[strlen(text) - 1] == '\n' ? NULL : stream;

    if (stream == stderr || generator->to_terminal) {
        append_escaped(&escaped, text);
        text = buffer_string(&escaped);
    }
    if (fputs(text, stream) < 0 || fflush(stream) != 0)
        return error_set(&generator->failure, errno, "cannot write the output: %m");
    return 0;
}

static int take_failure(struct generator *generator, const cJSON *reply) {
    return error_set(&generator->failure, EREMOTEIO, "%s",
                     json_get_string(json_get(reply, "error"), "message", "the worker failed"));
}

static int on_event(const char *data, void *userdata) {
    struct generator *generator = userdata;
    _cleanup_json_ cJSON *chunk = NULL;

    if (streq(data, "[DONE]"))
        return 0;
    if (json_parse_object(data, strlen(data), &chunk) < 0 || json_get(chunk, "error"))
        return take_failure(generator, chunk);

    const cJSON *choice = cJSON_GetArrayItem(json_get(chunk, "choices"), 0);
    const cJSON *delta = json_get(choice, "delta");
    generator->cut_short = streq(json_get_string(choice, "finish_reason", ""), "length");
    if (!generator->lease_options.quiet)
        (void)show(generator, stderr, json_get_string(delta, "reasoning_content", NULL));
    return show(generator, stdout,
                json_get_string(delta, "content", json_get_string(choice, "text", NULL)));
}

static bool is_stopped(void *userdata) {
    struct generator *generator = userdata;

    if (generator->lease.drain != DRAIN_STOP)
        return false;
    error_format(&generator->failure, ECANCELED, "stopped: %s", generator->lease.reason.message);
    return true;
}

static int choose_endpoint(struct generator *generator, struct http_client *client,
                           struct error *error) {
    struct generate_options *options = &generator->options;
    _cleanup_json_ cJSON *list = NULL;

    if (options->raw)
        return 0;
    int r = worker_list_models(&generator->lease, client, &list, error);
    if (r < 0)
        return r;

    if (!json_get_bool(api_model_facts(list), "chat_template")) {
        lease_say(&generator->lease, "%s has no chat template, so the prompt is continued as it is",
                  generator->lease_options.model);
        options->raw = !options->system;
    }
    return 0;
}

static int generate(struct generator *generator, struct error *error) {
    _cleanup_http_client_ struct http_client *client = NULL;
    _cleanup_buffer_ struct buffer body = {0};
    _cleanup_json_ cJSON *reply = NULL;

    int r = http_client_new(&client, error) ?: choose_endpoint(generator, client, error);
    if (r < 0)
        return r;
    _cleanup_free_ char *request = format_request(generator);
    if (!request)
        return error_oom(error);

    const struct worker_call call = {
        .path = generator->options.raw ? "/v1/completions" : "/v1/chat/completions",
        .body = request,
        .on_event = on_event,
        .is_unwanted = is_stopped,
        .userdata = generator,
    };
    r = worker_call(&generator->lease, client, &call, &body, error);
    end_line(generator);
    if (r >= 0 && !http_succeeded(r)) {
        (void)json_parse_object(buffer_string(&body), body.size, &reply);
        r = take_failure(generator, reply);
    }
    if (generator->failure.message[0])
        return error_set(error, ECANCELED, "%s", generator->failure.message);
    if (r < 0)
        return r;

    if (body.size > 0)
        (void)puts(body.data);
    if (generator->cut_short && generator->options.max_tokens == UNSET)
        log_warning("the context is full; a larger --context would let the text go on");
    return 0;
}

/* A lost worker is tried once more. If it faulted on managed memory, the broker starts the next one
 * on device memory, so the second try may succeed. */
static int generate_under_lease(struct generator *generator) {
    for (bool first = true;; first = false) {
        struct error error;

        int status = lease_acquire(&generator->lease);
        if (status != 0)
            return status;

        int r = generate(generator, &error);
        bool again = r == -EIO && first && !generator->has_output;
        if (r < 0)
            log_error("%s%s", error.message, again ? "; trying once more" : "");
        lease_finish(&generator->lease);
        if (!again)
            return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    }
}

/* These are checked here so that the user does not first wait for a card and for the model to load.
 */
static const char *find_mistake(const struct generator *generator) {
    const struct generate_options *options = &generator->options;

    if (!generator->lease_options.model)
        return "--model is required";
    if (options->raw && options->system)
        return "--raw takes no --system message";
    if (options->temperature < 0)
        return "--temperature cannot be negative";
    if (options->top_p < 0 || options->top_p > 1 || options->min_p < 0 || options->min_p > 1)
        return "--top-p and --min-p go from 0 to 1";
    return NULL;
}

int verb_generate(int argc, char **argv) {
    _cleanup_(generator_done) struct generator generator = {
        .options = {.max_tokens = UNSET,
                    .top_k = UNSET,
                    .seed = UNSET,
                    .temperature = NAN,
                    .top_p = NAN,
                    .min_p = NAN},
        .lease_options = LEASE_OPTIONS_INIT,
        .lease = CLIENT_LEASE_INIT,
        .to_terminal = isatty(STDOUT_FILENO),
    };
    struct lease_options *lease_options = &generator.lease_options;
    const struct command_line command = {
        .name = "berthctl generate",
        .operands = "--model FILE [PROMPT...]",
        .description = "Take a lease, run a model on the prompt, and print what it writes. "
                       "Standard input is read where the prompt has a -, or if there is no prompt.",
        .examples = "berthctl generate --model model.gguf 'Why is the sky blue?'\n"
                    "berthctl generate --model base.gguf --raw --max-tokens 50 'Once upon a time'\n"
                    "git diff | berthctl generate --model model.gguf 'Review this change:' -",
        .groups = (const struct option_group[]){{"Model", model_option_specs, lease_options},
                                                {"Text", specs, &generator.options},
                                                {"Lease", lease_option_specs, lease_options},
                                                {NULL, client_option_specs, &lease_options->client},
                                                {0}},
    };

    int n_words = options_parse(&command, argc, argv);
    if (n_words < 0)
        return options_exit_status(n_words);
    const char *mistake = find_mistake(&generator);
    if (mistake) {
        log_error("%s; see berthctl generate --help", mistake);
        return EXIT_USAGE;
    }
    int r = check_option_texts(&generator.options) ?: prompt_read(argv, &generator.prompt);
    if (r < 0)
        return EXIT_USAGE;
    bool input_settled = r > 0 || warn_of_unused_input();

    lease_options->name = lease_options->name ?: "generate";
    int status =
        lease_prepare(&generator.lease, lease_options, NULL) ?: generate_under_lease(&generator);
    if (!input_settled) /* a slow writer may have filled the pipe only by now */
        (void)warn_of_unused_input();
    return status;
}
