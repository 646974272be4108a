/* Tells the user if logging out would end a submitted job, or its broker. */
#pragma once

void warn_if_logout_ends_jobs(const char *socket_path);
