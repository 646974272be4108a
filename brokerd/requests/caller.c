#include "brokerd/requests/caller.h"

#include <pwd.h>

#include "brokerd/members/shell.h"
#include "common/text.h"

void caller_done(struct caller *caller) {
    free(caller->model_path);
    free(caller->search.members);
    process_facts_done(&caller->socket_holder);
    process_facts_done(&caller->facts);
    membership_done(&caller->membership);
    free(caller->job_cgroup);
    model_files_done(&caller->model);
}

static void find_user_name(struct caller *caller) {
    struct passwd entry, *found;
    char strings[16 * KIB];

    if (getpwuid_r(caller->lease_uid, &entry, strings, sizeof(strings), &found) == 0 && found)
        TEXT_COPY(caller->user_name, found->pw_name);
}

static void find_process(const struct peer *peer, struct named_process *process) {
    if (process->pid)
        process->result = peer_find_process(peer, process->pid, &process->stat, &process->error);
}

static void begin_membership(struct caller *caller) {
    struct membership *membership = &caller->membership;

    membership->owner = caller->owner.stat.id;
    if (caller->supervised && caller->job.stat.id.pid)
        membership->supervisor = caller->peer.id;
    caller->membership_result = membership_begin(membership, caller->peer.id.pid);

    if (membership->owner.pid)
        caller->owner_is_interactive = shell_is_interactive(membership->owner.pid);

    if (membership->n_subshells > 0) {
        caller->output_captured = shell_captures_output(membership->owner.pid, caller->peer.id.pid);
        (void)process_stat_read(membership->subshells[0].pid, &caller->subshell);
        caller->subshell.id = membership->subshells[0];
    }
}

static void read_facts(const struct caller *caller, pid_t pid, struct process_facts *facts) {
    if (pid && process_facts_init(facts, pid, caller->socket_path) >= 0)
        process_facts_read_all(facts);
    else
        facts->stat.id = (struct process_id){0};
}

void caller_look_up(struct caller *caller) {
    struct peer *peer = &caller->peer;

    peer_identify(peer);
    if (caller->wants_user_name)
        find_user_name(caller);

    find_process(peer, &caller->job);
    find_process(peer, &caller->owner);
    if (caller->job.stat.id.pid)
        caller->job_cgroup = membership_find_cgroup(caller->job.stat.id.pid, peer->id.pid);
    if (caller->wants_membership)
        begin_membership(caller);

    if (caller->wants_facts)
        read_facts(caller, peer->id.pid, &caller->facts);
    if (caller->search.inode)
        read_facts(caller, socket_search_run(&caller->search), &caller->socket_holder);

    if (caller->model_path)
        caller->model_result =
            model_files_open(caller->model_path, &caller->model, &caller->model_error);
}
