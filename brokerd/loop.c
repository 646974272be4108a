#include "brokerd/loop.h"

/* sd-event's default is a quarter of a second, which would be most of a handoff. */
#define TIMER_ACCURACY_USEC 100

int loop_set_timer(sd_event *loop, sd_event_source **timer, usec_t at_usec,
                   sd_event_time_handler_t handler, void *userdata) {
    if (at_usec == USEC_INFINITY)
        return *timer ? sd_event_source_set_enabled(*timer, SD_EVENT_OFF) : 0;
    if (!*timer)
        return sd_event_add_time(loop, timer, CLOCK_MONOTONIC, at_usec, TIMER_ACCURACY_USEC,
                                 handler, userdata);

    int r = sd_event_source_set_time(*timer, at_usec);
    return r < 0 ? r : sd_event_source_set_enabled(*timer, SD_EVENT_ONESHOT);
}

int loop_watch_exit(sd_event *loop, sd_event_source **source, struct process_id id,
                    sd_event_io_handler_t handler, void *userdata) {
    loop_drop(source);

    _cleanup_close_ int fd = process_open(id);
    if (fd < 0)
        return fd;

    int r = sd_event_add_io(loop, source, fd, EPOLLIN, handler, userdata);
    if (r < 0)
        return r;
    (void)sd_event_source_set_io_fd_own(*source, true);
    TAKE_FD(fd);
    return sd_event_source_set_enabled(*source, SD_EVENT_ONESHOT);
}
