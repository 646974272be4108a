#include "brokerd/leases/broker-lease.h"

#include <search.h>

#include "brokerd/loop.h"
#include "common/text.h"

void leases_init(struct leases *leases) {
    list_init(&leases->all);
    list_init(&leases->users);
}

void leases_done(struct leases *leases) {
    leases->scan_thread = background_free(leases->scan_thread);
    leases->guard_thread = background_free(leases->guard_thread);
    LIST_FOREACH(struct broker_lease, lease, &leases->all, link)
        broker_lease_free(lease);
}

static int compare_numbers(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;

    return (x > y) - (x < y);
}

struct broker_lease *leases_find_number(const struct leases *leases, uint64_t number) {
    uint64_t *const *found = (uint64_t *const *)tfind(&number, &leases->by_number, compare_numbers);

    return found ? CONTAINER_OF(*found, struct broker_lease, core.number) : NULL;
}

int broker_lease_index(struct broker_lease *lease) {
    return tsearch(&lease->core.number, &lease->leases->by_number, compare_numbers) ? 0 : log_oom();
}

struct broker_lease *leases_find(const struct leases *leases, const char *id) {
    const char *dash = strrchr(id, '-');
    uint64_t number;

    if (!dash || parse_u64(dash + 1, &number) < 0)
        return NULL;

    struct broker_lease *lease = leases_find_number(leases, number);
    return lease && streq(lease->core.id, id) ? lease : NULL;
}

struct lease_user *leases_find_user(const struct leases *leases, uid_t uid) {
    LIST_FOREACH(struct lease_user, user, &leases->users, link)
        if (user->uid == uid)
            return user;
    return NULL;
}

static struct lease_user *find_or_add_user(struct leases *leases, uid_t uid, const char *name) {
    struct lease_user *user = leases_find_user(leases, uid);
    if (user || !(user = calloc(1, sizeof(*user))))
        return user;

    user->uid = uid;
    if (isempty(name))
        (void)snprintf(user->name, sizeof(user->name), "%u", uid);
    else
        TEXT_COPY(user->name, name);
    list_insert_before(&leases->users, &user->link);
    return user;
}

struct broker_lease *broker_lease_new(struct leases *leases, uid_t uid, const char *user_name) {
    _cleanup_free_ struct broker_lease *lease = malloc(sizeof(*lease));
    struct lease_user *user = lease ? find_or_add_user(leases, uid, user_name) : NULL;
    if (!user)
        return NULL;

    *lease = (struct broker_lease){.leases = leases, .user = user};
    user->n_leases++;
    lease_init(&lease->core);
    lease->core.request.uid = uid;
    list_init(&lease->observers);
    list_insert_before(&leases->all, &lease->link);
    return TAKE_PTR(lease);
}

void broker_lease_drop_connection(struct broker_lease *lease) {
    struct connection *connection = TAKE_PTR(lease->connection);

    if (connection) {
        connection_set_role(connection, NULL, NULL);
        connection_finish(connection);
    }
}

struct broker_lease *broker_lease_free(struct broker_lease *lease) {
    broker_lease_drop_connection(lease);
    LIST_FOREACH(struct observer, observer, &lease->observers, link)
        connection_finish(observer->connection);

    lease->user->n_descriptors -= lease->n_descriptors;
    if (--lease->user->n_leases == 0) {
        list_remove(&lease->user->link);
        free(lease->user);
    }
    if (leases_find_number(lease->leases, lease->core.number) == lease)
        (void)tdelete(&lease->core.number, &lease->leases->by_number, compare_numbers);
    worker_free(lease->worker);
    loop_drop(&lease->member_watch);
    loop_drop(&lease->owner_watch);
    loop_drop(&lease->subshell_watch);
    list_remove(&lease->link);
    process_facts_done(&lease->peer_facts);
    membership_done(&lease->membership);
    lease_done(&lease->core);
    free(lease->oom_scores);
    free(lease->saved);
    free(lease);
    return NULL;
}

static void on_worker_message(void *userdata, cJSON *message, bool needed) {
    const struct broker_lease *lease = userdata;

    if (lease->connection && (needed || !connection_is_behind(lease->connection)))
        connection_send(lease->connection, message);
    else
        cJSON_Delete(message);
}

struct worker *broker_lease_add_worker(struct broker_lease *lease) {
    lease->worker =
        worker_new(&lease->leases->worker_setup, &lease->core, on_worker_message, lease);
    return lease->worker;
}
