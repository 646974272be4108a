#include "cli/view/job.h"

#include <string.h>

#include "cli/view/lease.h"

void view_container_event(const struct container_event *event, _unused_ void *userdata) {
    switch (event->type) {
    case CONTAINER_EVENT_RUNTIME_ENDED:
        log_debug("%s, for %s: status %d: %s", event->runtime_name, event->name,
                  event->runtime->status, buffer_string(&event->runtime->errors));
        break;
    case CONTAINER_EVENT_STILL_MISSING:
        log_warning("neither podman nor docker knows a container \"%s\" yet; still looking",
                    event->name);
        break;
    case CONTAINER_EVENT_SIGNAL_FAILED:
        log_warning("%s cannot signal the container %s", event->runtime_name, event->name);
        break;
    }
}

void view_drain_event(const struct drain *drain, enum drain_event_type type,
                      _unused_ void *userdata) {
    const struct drain_options *options = drain->api.options;
    const char *why = drain->api.error.message;

    switch (type) {
    case DRAIN_EVENT_ENGINE_BUSY:
        lease_say(drain->lease, "waiting for the engine to finish its requests");
        break;
    case DRAIN_EVENT_ACTIVITY_UNKNOWN:
        log_warning("cannot tell whether the engine is busy, so it counts as busy: %s", why);
        break;
    case DRAIN_EVENT_NO_BOUNDARY:
        log_warning("no request boundary within --drain-max (%s); going on",
                    FORMAT_DURATION(options->boundary_max_usec));
        break;
    case DRAIN_EVENT_PARK_FAILED:
        log_warning("cannot park the engine: %s", why);
        break;
    case DRAIN_EVENT_RESUME_FAILED:
        log_warning("cannot resume the engine, so it is stopped: %s", why);
        break;
    case DRAIN_EVENT_UNLOAD_FAILED:
        log_warning("--drain-post failed: %s", why);
        break;
    case DRAIN_EVENT_KILLING:
        log_warning("%s has not ended %s after SIG%s; sending SIGKILL", drain->lease->id,
                    FORMAT_DURATION(options->grace_usec),
                    sigabbrev_np(options->stop_signal) ?: "RT");
        break;
    }
}
