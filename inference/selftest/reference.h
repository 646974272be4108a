/* A program run on the CPU, as the measure for another back end.
 *
 * Rounding noise settles near ties between experts, and two runs that chose differently cannot be
 * compared. So the reference checks each choice that the other made, and then follows it. */
#pragma once

#include "inference/program/backend.h"

struct reference;

/* The program must outlive it, and each of its routes must have an output of its own for the
 * experts. A choice is a near tie if it scores within `tie_share` of the range of its router's
 * scores from the right one. */
int reference_new(const struct program *program, unsigned n_threads, double tie_share,
                  struct reference **ret, struct error *error);
void reference_free(struct reference *reference);
DEFINE_CLEANUP(struct reference *, reference_free);

/* Evaluates the batch that `other` has just been given. The logits are those of its last token, and
 * last until the next call. -EIO if the other chose an expert wrongly. */
int reference_follow(struct reference *reference, struct backend *other, const struct batch *batch,
                     const float **ret_logits, struct error *error);
