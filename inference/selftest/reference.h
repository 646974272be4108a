/* A reference runs a program on the CPU, so that another back end can be compared with it.
 *
 * When two experts nearly tie, rounding decides between them, and two runs that chose differently
 * cannot be compared. So the reference checks that each choice of the other back end is right or a
 * near tie, and then makes the same choice. */
#pragma once

#include "inference/program/backend.h"

struct reference;

/* The program must outlive the reference, and each route must have its own tensor of experts. A
 * choice counts as a near tie if its score is within `tie_share` times the range of the router's
 * scores from the right expert's. */
int reference_new(const struct program *program, unsigned n_threads, double tie_share,
                  struct reference **ret, struct error *error);
void reference_free(struct reference *reference);
DEFINE_CLEANUP(struct reference *, reference_free);

/* Evaluates the batch that `other` has just been given. The logits are those of its last token, and
 * last until the next call. -EIO if the other chose an expert wrongly. */
int reference_follow(struct reference *reference, struct backend *other, const struct batch *batch,
                     const float **ret_logits, struct error *error);
