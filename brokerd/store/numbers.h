/* Keeps lease numbers from being used twice, even if the saved state is lost. A small file beside
 * the socket holds a number that no lease has reached yet. */
#pragma once

#include <stdint.h>

/* 0 if there is no such file. */
uint64_t numbers_read_reserved(const char *socket_path);
/* Moves the file's number on if `last_number` has come near it. Returns the number in force. */
uint64_t numbers_reserve(const char *socket_path, uint64_t reserved, uint64_t last_number);
