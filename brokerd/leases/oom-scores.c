#include "brokerd/leases/oom-scores.h"

#include "brokerd/members/signals.h"
#include "brokerd/procfs.h"
#include "common/array.h"

/* A parked engine serves nobody, so it is the OOM killer's first choice. */
#define PARKED_OOM_SCORE 1000

static void forget_exited(struct broker_lease *lease) {
    for (size_t i = lease->n_oom_scores; i-- > 0;)
        if (!lease_find_member(&lease->core, lease->oom_scores[i].process))
            ARRAY_REMOVE(lease->oom_scores, lease->n_oom_scores, i);
}

void oom_scores_raise(struct broker_lease *lease, struct process_id id) {
    int wanted = (int)lease->leases->config->oom_score_adj, before;

    if (procfs_get_oom_score(id, &before) < 0 || before >= wanted)
        return;

    int r = procfs_set_oom_score(id, wanted);
    forget_exited(lease);
    if (r >= 0)
        (void)ARRAY_APPEND(lease->oom_scores, lease->n_oom_scores,
                           (struct saved_oom_score){id, before});
    else if (r != -ESRCH && !lease->leases->oom_failure_logged) {
        lease->leases->oom_failure_logged = true;
        log_warning_errno(
            r, "cannot set the oom_score_adj of pid %d, and will not report that again: %m",
            id.pid);
    }
}

void oom_scores_follow_parking(struct broker_lease *lease) {
    const struct leases *leases = lease->leases;
    bool parked = lease->core.state == LEASE_PARKED;

    if (lease->parked != parked)
        signals_set_oom_score(leases->scan_thread, &lease->core,
                              parked ? PARKED_OOM_SCORE : leases->config->oom_score_adj);
    lease->parked = parked;
}

void oom_scores_restore(const struct broker_lease *lease) {
    int score;

    /* A process that has chosen another score since then keeps it. */
    for (const struct saved_oom_score *s = lease->oom_scores;
         s < lease->oom_scores + lease->n_oom_scores; s++) {
        const struct member *member = lease_find_member(&lease->core, s->process);

        if (member && !member->exited_stamp && procfs_get_oom_score(s->process, &score) >= 0 &&
            (score == (int)lease->leases->config->oom_score_adj || score == PARKED_OOM_SCORE))
            (void)procfs_set_oom_score(s->process, s->score);
    }
}
