#include <sys/stat.h>

#include "cli/service/gateway-key.h"
#include "cli/service/programs.h"
#include "cli/service/units.h"
#include "cli/verbs/verbs.h"
#include "common/array.h"
#include "common/fileio.h"
#include "common/hub-name.h"
#include "common/path.h"
#include "common/process.h"
#include "common/subprocess.h"
#include "common/text.h"

struct service {
    bool system, user, gateway, print, no_start;
    char **check; /* the program, --check-config, then its flags; owned, NULL-terminated */
    size_t n_check, check_capacity;
    char *config_home, *directory;
};

#define FIRST_FLAG 2 /* in `check` */

static const struct option_spec service_specs[] = {
    {"system", NULL, option_bool, offsetof(struct service, system),
     "the broker for the whole machine (the default for root)"},
    {"user", NULL, option_bool, offsetof(struct service, user),
     "a broker for this user alone (the default for others)"},
    {"gateway", NULL, option_bool, offsetof(struct service, gateway),
     "the service for berthctl serve, in place of the broker's"},
    {"print", NULL, option_bool, offsetof(struct service, print),
     "print the units, and change nothing"},
    {"no-start", NULL, option_bool, offsetof(struct service, no_start),
     "write or remove the files, and leave systemd alone"},
    {0},
};

/* A unit does not start in the caller's directory, so these are made absolute. */
static const char *const path_flags[] = {
    "--config", "--hip-library", "--http-token-file", "--model",
    "--socket", "--state-dir",   "--sysroot",         "--worker-socket",
};

static void service_done(struct service *service) {
    for (size_t i = 0; i < service->n_check; i++)
        free(service->check[i]);
    free((void *)service->check);
    free(service->config_home);
    free(service->directory);
}

/* Takes the word, which is NULL if it could not be made. */
static int add_word(struct service *service, char *word) {
    if (!word || ARRAY_RESERVE(service->check, service->check_capacity, service->n_check + 2) < 0) {
        free(word);
        return log_oom();
    }
    service->check[service->n_check++] = word;
    service->check[service->n_check] = NULL;
    return 0;
}

static int add_flag_value(struct service *service, const char *value) {
    const char *flag = service->check[service->n_check - 1];
    _cleanup_free_ char *path = NULL;
    struct error error;

    if (TEXT_LOOKUP(path_flags, flag) < 0 || isempty(value) ||
        (streq(flag, "--model") && hub_is_name(value)))
        return add_word(service, strdup(value));
    if (path_expand(value, &path, &error) < 0)
        return log_error_errno(EINVAL, "%s: %s", flag, error.message);
    if (path[0] == '/')
        return add_word(service, TAKE_PTR(path));

    _cleanup_free_ char *here = get_current_dir_name();
    return add_word(service, here ? text_format("%s/%s", here, path) : NULL);
}

/* Moves the program's flags out of argv, and returns how many words stay for this verb. */
static int take_program_flags(struct service *service, int argc, char **argv) {
    int n_own = MIN(argc, 2), r = 0;

    for (int i = n_own; i < argc && r >= 0; i++) {
        const char *name = startswith(argv[i], "--"), *equals = strchrnul(argv[i], '=');

        if (!name)
            r = add_flag_value(service, argv[i]);
        else if (option_find(service_specs, name) || streq(name, "help"))
            argv[n_own++] = argv[i];
        else if (*name) {
            r = add_word(service, strndup(argv[i], (size_t)(equals - argv[i])));
            if (r >= 0 && *equals)
                r = add_flag_value(service, equals + 1);
        }
    }
    argv[n_own] = NULL;
    return r < 0 ? r : n_own;
}

static const char *flag_value(const struct service *service, const char *flag) {
    for (size_t i = service->n_check - 1; i >= FIRST_FLAG; i--)
        if (streq(service->check[i], flag))
            return service->check[i + 1];
    return NULL;
}

/* Returns the program's exit status. The program prints its own errors. */
static int run_program(const char *const *argv) {
    _cleanup_subprocess_ struct subprocess program = SUBPROCESS_INIT;

    int r = subprocess_start(&program, argv, SUBPROCESS_INHERIT, USEC_INFINITY);
    if (r < 0) {
        log_message(LOG_ERR, r, "cannot run %s: %m", argv[0]);
        return EXIT_FAILURE;
    }

    int status = subprocess_wait(&program);
    return status < 0 || status > EXIT_SIGNAL_BASE ? EXIT_FAILURE : status;
}
#define RUN(...) run_program((const char *const[]){__VA_ARGS__, NULL})
#define SYSTEMCTL(service, ...) \
    RUN("systemctl", (service)->system ? "--system" : "--user", __VA_ARGS__)

static char *config_home(bool system) {
    const char *variable = getenv("XDG_CONFIG_HOME");

    if (system)
        return strdup("/etc");
    return isempty(variable) ? text_expand_home("~/.config") : strdup(variable);
}

static const struct unit_template *units_of(const struct service *service) {
    return service->gateway ? gateway_unit_templates() : unit_templates(service->system);
}

static int write_unit(const struct service *service, const char *name, const struct buffer *text) {
    _cleanup_free_ char *path = text_format("%s/%s", service->directory, name);
    if (!path || text->failed)
        return log_oom();

    if (service->print) {
        printf("# %s\n%s\n", PRINTABLE(path), text->data);
        return 0;
    }

    int r = make_directories(service->directory, 0755);
    if (r >= 0)
        r = replace_file_synced(AT_FDCWD, path, text->data, text->size, 0644);
    if (r < 0)
        return log_error_errno(r, "cannot write %s: %m", path);
    log_info("wrote %s", path);
    return 0;
}

static int write_units(const struct service *service) {
    _cleanup_free_ char *programs = NULL;
    bool copies;

    int r = programs_choose_directory(service->system && !service->gateway, &programs, &copies);
    if (r >= 0 && copies && !service->print)
        r = programs_copy();
    if (r < 0)
        return r;

    const struct unit_settings settings = {
        .programs = programs,
        .flags = service->check + FIRST_FLAG,
        .socket_path = flag_value(service, "--socket"),
        .socket_group = flag_value(service, "--socket-group"),
        .system = service->system,
    };
    for (const struct unit_template *unit = units_of(service); unit->name && r >= 0; unit++) {
        _cleanup_buffer_ struct buffer text = {0};

        unit_render(&text, unit, &settings);
        r = write_unit(service, unit->name, &text);
    }
    return r;
}

/* Has berthd check its settings as the unit will give them. Returns its exit status. */
static int check_settings(const struct service *service) {
    _cleanup_subprocess_ struct subprocess berthd = SUBPROCESS_INIT;
    _cleanup_free_ const char **argv = (const char **)calloc(service->n_check + 2, sizeof(*argv));

    /* The system's broker never reads root's own config file. */
    if (!argv ||
        (service->system && setenv("XDG_CONFIG_HOME", "/var/lib/berth/.config", true) < 0)) {
        log_oom();
        return EXIT_FAILURE;
    }

    /* A group need not exist yet if nothing is started, and "berth" is made further on. */
    memcpy((void *)argv, (const void *)service->check, service->n_check * sizeof(*argv));
    if (service->print || service->no_start ||
        streq(flag_value(service, "--socket-group") ?: "", "berth"))
        argv[service->n_check] = "--socket-group=";

    int status = subprocess_run(&berthd, argv, SUBPROCESS_CAPTURE, USEC_INFINITY);
    if (status < 0)
        log_message(LOG_ERR, status, "cannot run %s: %m", argv[0]);
    (void)fputs(buffer_string(&berthd.errors), stderr);
    return status < 0 || status > EXIT_SIGNAL_BASE ? EXIT_FAILURE : status;
}

static int install(const struct service *service) {
    int status = check_settings(service);
    if (status != 0)
        return status;

    /* The system's services run as other users, who must be able to read what is written. */
    if (service->system)
        (void)umask(022);
    if (write_units(service) < 0)
        return EXIT_FAILURE;
    if (service->print || service->no_start)
        return EXIT_SUCCESS;

    /* A socket takes its path and group from its unit only when it starts. */
    if ((service->system &&
         RUN("systemd-sysusers", "--inline", "u berth -", "g render -", "g video -") != 0) ||
        SYSTEMCTL(service, "daemon-reload") != 0 ||
        SYSTEMCTL(service, "enable", "berthd.service") != 0 ||
        SYSTEMCTL(service, "restart", "berthd.socket", "berthd.service") != 0) {
        log_error("the units are written, but the broker is not running; without systemd, run "
                  "berthd itself");
        return EXIT_FAILURE;
    }
    if (service->system)
        log_info("the broker is running; its users need the socket's group: usermod -aG %s USER",
                 flag_value(service, "--socket-group") ?: "berth");
    else
        log_info("the broker is running");
    return EXIT_SUCCESS;
}

static int install_gateway(const struct service *service) {
    int status = run_program((const char *const *)service->check);
    if (status != 0)
        return status;
    if ((!service->print && gateway_key_save(service->config_home) < 0) || write_units(service) < 0)
        return EXIT_FAILURE;
    if (service->print || service->no_start)
        return EXIT_SUCCESS;

    if (SYSTEMCTL(service, "daemon-reload") != 0 ||
        SYSTEMCTL(service, "enable", GATEWAY_UNIT) != 0 ||
        SYSTEMCTL(service, "restart", GATEWAY_UNIT) != 0) {
        log_error("the unit is written, but the gateway is not running; without systemd, run "
                  "berthctl serve itself");
        return EXIT_FAILURE;
    }
    log_info("the gateway is running%s",
             service->system ? ""
                             : "; to keep it up while you are logged out: loginctl enable-linger");
    return EXIT_SUCCESS;
}

/* These fail if the service was not running, which does not matter. */
static void stop_units(const struct service *service) {
    if (service->gateway) {
        (void)SYSTEMCTL(service, "disable", "--now", GATEWAY_UNIT);
        return;
    }
    (void)SYSTEMCTL(service, "disable", "--now", "berthd.socket", "berthd.service");
    if (service->system)
        (void)SYSTEMCTL(service, "stop", "berth-worker.socket");
}

static int uninstall(const struct service *service) {
    if (!service->no_start)
        stop_units(service);

    for (const struct unit_template *unit = units_of(service); unit->name; unit++) {
        _cleanup_free_ char *path = text_format("%s/%s", service->directory, unit->name);

        if (path && unlink(path) == 0)
            log_info("removed %s", path);
        else if (errno != ENOENT) {
            log_error("cannot remove %s: %m", unit->name);
            return EXIT_FAILURE;
        }
    }
    if (service->system && !service->gateway && programs_remove_copies() < 0)
        return EXIT_FAILURE;
    return service->no_start || SYSTEMCTL(service, "daemon-reload") == 0 ? EXIT_SUCCESS
                                                                         : EXIT_FAILURE;
}

int verb_service(int argc, char **argv) {
    _cleanup_(service_done) struct service service = {0};
    const struct command_line command = {
        .name = "berthctl service",
        .operands = "install|uninstall [BERTHD-OPTION...]",
        .description =
            "Write systemd units for the broker and start it, or stop it and remove them. Any "
            "other option after \"install\" is berthd's, and goes into the unit. With --gateway, "
            "the service and the options are those of berthctl serve.",
        .examples = "berthctl service install --gpu-backend amd --http 9477\n"
                    "sudo berthctl service install --headroom-mib 8G\n"
                    "berthctl service install --gateway --config models.conf",
        .groups = (const struct option_group[]){{NULL, service_specs, &service}, {0}},
    };

    /* The program is filled in once the options have said which it is. */
    if (add_word(&service, strdup("")) < 0 || add_word(&service, strdup("--check-config")) < 0)
        return EXIT_FAILURE;

    /* This verb's own options may come before the action. */
    int n_before = 0;
    while (n_before + 1 < argc && argv[n_before + 1][0] == '-')
        n_before++;
    int r = take_program_flags(&service, argc - n_before, argv + n_before);
    if (r >= 0)
        r = options_parse(&command, n_before + r, argv);
    if (r < 0)
        return options_exit_status(r);

    service.system |= !service.user && geteuid() == 0;
    service.config_home = config_home(service.system);
    if (service.config_home)
        service.directory =
            text_format("%s/systemd/%s", service.config_home, service.system ? "system" : "user");
    free(TAKE_PTR(service.check[0]));
    if (!service.directory || process_sibling_program(service.gateway ? "berth-gateway" : "berthd",
                                                      &service.check[0]) < 0) {
        log_error("cannot find the programs or the folder for units: %m");
        return EXIT_FAILURE;
    }

    if (r == 1 && streq(argv[0], "install"))
        return service.gateway ? install_gateway(&service) : install(&service);
    if (r == 1 && streq(argv[0], "uninstall") && service.n_check == FIRST_FLAG && !service.print)
        return uninstall(&service);
    log_error("expected \"install\" with berthd's options, or \"uninstall\"; see berthctl service "
              "--help");
    return EXIT_USAGE;
}
