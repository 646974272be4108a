#include "brokerd/store/past-runs.h"

#include "brokerd/store/history-file.h"
#include "common/fileio.h"

static void learn(struct core *core, const cJSON *record) {
    uid_t uid = (uid_t)json_get_u64(record, "uid", 0);
    const struct run run = {
        json_get_u64(record, "peak", 0),
        saturating_add(json_get_u64(record, "host_peak", 0), json_get_u64(record, "gtt_peak", 0)),
        json_get_seconds(record, "held_seconds", 0),
    };

    /* A record with no key is known by its name. */
    uint64_t key = profile_key(uid, json_get_string(record, "engine", ""), NULL, NULL);
    if (!json_get(record, "card"))
        return;

    usec_t ended_usec;
    profiles_add(&core->profiles, json_get_u64(record, "profile", key), &run);
    if (!json_get(record, "parent") &&
        parse_timestamp(json_get_string(record, "ended_at", ""), &ended_usec) >= 0)
        recent_use_add(&core->use, uid, run.held_usec,
                       saturating_sub(now_usec(CLOCK_REALTIME), ended_usec), core->now_usec);
}

static void load_file(struct core *core, int fd) {
    _cleanup_fclose_ FILE *file = fdopen(fd, "r");
    _cleanup_free_ char *line = NULL;
    size_t capacity = 0;

    if (!file) {
        (void)safe_close(fd);
        return;
    }
    for (ssize_t size; (size = getline(&line, &capacity, file)) > 0;) {
        _cleanup_json_ cJSON *record = NULL;

        if (json_parse_object(line, (size_t)size, &record) >= 0)
            learn(core, record);
    }
}

void past_runs_load(struct core *core, const char *state_dir) {
    int fds[HISTORY_FILES], n_fds = history_file_open(state_dir, geteuid(), fds);

    for (int i = 0; i < n_fds; i++)
        load_file(core, fds[i]);
}
