/* Puts a prompt together from the command line's words and standard input. */
#pragma once

#include "common/buffer.h"

/* Standard input is read where a word is "-", or if there are no words. Returns whether it was
 * read, or a negative errno, which is logged. */
int prompt_read(char *const *words, struct buffer *prompt);

/* Logs an error unless the bytes are UTF-8 text. `what` names them: "the prompt". */
int prompt_check_text(const char *what, const char *bytes, size_t size);

/* Whether a pipe or a file on standard input holds data. None of it is consumed. */
bool prompt_input_is_waiting(void);
