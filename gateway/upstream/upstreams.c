#include "gateway/upstream/upstreams.h"

#include "common/text.h"
#include "gateway/upstream/room.h"

static struct upstream *find_by_name(const struct upstreams *upstreams, const char *name) {
    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link)
        if (streq(upstream->entry->name, name))
            return upstream;
    return NULL;
}

/* One that has left the catalog still serves the requests that it has accepted. */
static void follow_catalog(struct upstreams *upstreams) {
    const struct entry_list *entries = &upstreams->catalog.entries;

    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link)
        upstream->removed = true;

    for (size_t i = 0; i < entries->count; i++) {
        struct upstream *upstream = find_by_name(upstreams, entries->items[i]->name);

        if (upstream) {
            upstream_set_entry(upstream, entries->items[i]);
        } else if ((upstream = upstream_new(&upstreams->settings, entries->items[i]))) {
            upstreams->count++;
        } else {
            (void)log_oom();
            continue;
        }
        list_remove(&upstream->link);
        list_insert_before(&upstreams->all, &upstream->link);
    }
}

int upstreams_read(struct upstreams *upstreams, struct error *error) {
    if (!upstreams->all.next)
        list_init(&upstreams->all);

    int r = catalog_read(&upstreams->catalog, error);
    if (r >= 0)
        follow_catalog(upstreams);
    return r;
}

void upstreams_rescan(struct upstreams *upstreams) {
    struct error error;

    if (upstreams->catalog.only_model)
        return;
    if (catalog_rescan(&upstreams->catalog, &error) < 0)
        log_warning("%s", error.message);
    else
        follow_catalog(upstreams);
}

void upstreams_done(struct upstreams *upstreams) {
    if (upstreams->all.next)
        LIST_FOREACH(struct upstream, upstream, &upstreams->all, link)
            upstream_free(upstream);
    catalog_done(&upstreams->catalog);
}

struct upstream *upstreams_find(const struct upstreams *upstreams, const char *name) {
    const struct model_entry *entry = catalog_find(&upstreams->catalog, name);

    return entry ? find_by_name(upstreams, entry->name) : NULL;
}

struct upstream *upstreams_only(const struct upstreams *upstreams) {
    return upstreams->catalog.only_model ? upstreams_find(upstreams, NULL) : NULL;
}

void upstreams_stop(struct upstreams *upstreams, bool at_once) {
    upstreams->stopping = true;
    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link) {
        upstream_leave(upstream, LEAVE_STOP);
        if (at_once)
            upstream->turn.cut_off_usec = 0;
    }
}

bool upstreams_are_unloaded(const struct upstreams *upstreams) {
    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link)
        if (upstream->state != UPSTREAM_UNLOADED)
            return false;
    return true;
}

/* A model with `keep` comes back by itself, unless it was sent away on purpose or has failed. */
static bool should_come_back(const struct upstream *upstream) {
    enum leave_cause cause = upstream->last_cause;

    return upstream->entry->keep && upstream->state == UPSTREAM_UNLOADED &&
           !upstream->failure_code &&
           (cause == LEAVE_NONE || cause == LEAVE_ROOM || cause == LEAVE_YIELD ||
            cause == LEAVE_CHANGED);
}

bool upstreams_step(struct upstreams *upstreams) {
    bool moved = false;

    upstreams->room_usec = make_room(&upstreams->all, now_usec(CLOCK_MONOTONIC));
    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link) {
        bool is_obsolete = upstream->removed && upstream->n_references == 0;

        if (is_obsolete)
            upstream_leave(upstream, LEAVE_ASKED);
        else if (!upstreams->stopping && should_come_back(upstream))
            upstream->wanted = true;
        moved |= upstream_step(upstream);

        if (is_obsolete && upstream->state == UPSTREAM_UNLOADED) {
            upstream_free(upstream);
            upstreams->count--;
            upstreams->changed = true;
        }
    }
    return moved;
}
