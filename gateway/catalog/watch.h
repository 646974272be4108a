/* Learns from the kernel when a file has been saved, in place or by a rename. */
#pragma once

#include <stdbool.h>

/* Returns an inotify descriptor, which is readable when the file may have been saved. */
int file_watch_open(const char *path);
/* Empties the descriptor, and returns whether the file was. */
bool file_watch_read(int fd, const char *path);
