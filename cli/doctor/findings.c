#include "cli/doctor/findings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdarg.h>
#include <sys/utsname.h>

#include "common/text.h"

#define VERDICT_COLUMNS 9
#define CHECK_COLUMNS 18

static const char *const verdict_names[] = {
    [VERDICT_OK] = "ok",
    [VERDICT_WARNING] = "warning",
    [VERDICT_FAILED] = "failed",
    [VERDICT_SKIPPED] = "skipped",
};

int findings_init(struct findings *findings, bool as_json, const char *model) {
    *findings = (struct findings){.terminal = terminal_detect(STDOUT_FILENO), .model = model};
    if (!as_json)
        return 0;

    findings->json = cJSON_CreateObject();
    return json_set_array(findings->json, "checks") ? 0 : -ENOMEM;
}

void findings_done(struct findings *findings) {
    cJSON_Delete(findings->json);
}

/* Returns the secret's length if it stands at `at` as a whole word or path, and otherwise 0. */
static size_t secret_at(const char *text, const char *at, const char *secret) {
    const char *rest = secret && strlen(secret) > 1 ? startswith(at, secret) : NULL;

    if (!rest || isalnum((unsigned char)*rest) || (at > text && isalnum((unsigned char)at[-1])))
        return 0;
    return rest - at;
}

/* Appends the text with the user's name, home, host and model path replaced. Messages from other
 * programs carry those, and the report is meant to be posted in public. */
static void append_anonymous(const struct findings *findings, struct buffer *out,
                             const char *text) {
    const struct passwd *user = getuid() == 0 ? NULL : getpwuid(getuid());
    struct utsname system = {0};

    (void)uname(&system);
    const char *const secrets[][2] = {
        {findings->model, "MODEL"},
        {getenv("HOME"), "~"},
        {user ? user->pw_name : NULL, "USER"},
        {system.nodename, "HOST"},
    };

    for (const char *at = text; *at;) {
        size_t length = 0, i = 0;

        while (i < ELEMENTSOF(secrets) && (length = secret_at(text, at, secrets[i][0])) == 0)
            i++;
        if (length > 0) {
            buffer_puts(out, secrets[i][1]);
            at += length;
        } else if (startswith(at, "/home/")) {
            buffer_puts(out, "/home/USER");
            at = strchrnul(at + strlen("/home/"), '/');
        } else {
            buffer_putc(out, *at++);
        }
    }
}

/* The first line of the text goes beside the label, and the rest under it. */
static void print_row(const struct findings *findings, const char *label, const char *text) {
    _cleanup_buffer_ struct buffer paragraph = {0};
    const unsigned indent = VERDICT_COLUMNS + CHECK_COLUMNS;
    struct terminal terminal = findings->terminal;

    /* In a file, each finding stays on one line for grep. */
    if (!terminal.interactive || terminal.columns < 2 * indent)
        terminal.columns = UINT16_MAX;
    terminal_paragraph(&terminal, &paragraph, STYLE_PLAIN, text, indent);
    (void)printf("%-*s%s", (int)indent, label,
                 paragraph.size > indent ? paragraph.data + indent : "\n");
    (void)fflush(stdout);
}

void findings_add(struct findings *findings, enum verdict verdict, const char *check,
                  const char *remedy, const char *format, ...) {
    _cleanup_buffer_ struct buffer detail = {0};
    char text[1024], label[64];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    append_anonymous(findings, &detail, text);
    findings->counts[verdict]++;

    if (findings->json) {
        cJSON *row = json_set_object(json_get(findings->json, "checks"), NULL);

        json_set_string(row, "check", check);
        json_set_string(row, "card", findings->card);
        json_set_string(row, "verdict", verdict_names[verdict]);
        json_set_string(row, "detail", buffer_string(&detail));
        json_set_string(row, "remedy", remedy);
        return;
    }

    (void)snprintf(label, sizeof(label), "%-*s%s", VERDICT_COLUMNS, verdict_names[verdict], check);
    print_row(findings, label, buffer_string(&detail));
    if (remedy) {
        (void)snprintf(label, sizeof(label), "%*s  to mend:", VERDICT_COLUMNS, "");
        print_row(findings, label, remedy);
    }
}

int findings_close(struct findings *findings) {
    const unsigned *counts = findings->counts;
    int status;

    if (findings->json) {
        for (size_t i = 0; i < N_VERDICTS; i++)
            json_set_int(findings->json, verdict_names[i], counts[i]);
        status = print_json(findings->json);
    } else {
        (void)putchar('\n');
        status =
            print_line("%u ok, %u failed, %u skipped, %u with a warning", counts[VERDICT_OK],
                       counts[VERDICT_FAILED], counts[VERDICT_SKIPPED], counts[VERDICT_WARNING]);
    }
    return counts[VERDICT_FAILED] > 0 ? EXIT_FAILURE : status;
}
