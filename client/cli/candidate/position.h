/*
 * How far a candidate has got. Other tools count what they have finished, and a position is
 * the last of that, from 0: a checkpoint after 8 steps is at step 7.
 *
 * Beside "epoch" and "step", these fields order it among others, the first foremost:
 *
 *   named_newest  1 if DeepSpeed's file `latest` names it
 *   major, minor  numbers that compare only within one "scale": epochs, steps, serial or listed
 *   version       what Lightning adds to a name that is taken
 *
 * "assumed" is true if a number in its name was taken to count finished steps.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* From a position. A negative step is the end of the epoch. */
void position_set(json_t *candidate, int64_t epoch, int64_t step);
/* After that many steps in all, the last of them in that epoch. */
void position_set_steps(json_t *candidate, int64_t epoch, int64_t finished_steps);
/* The same from a name, which may also have been meant as a position. */
void position_assume_steps(json_t *candidate, int64_t finished_steps);
void position_set_epochs(json_t *candidate, int64_t finished_epochs);
/* No position, but a number that tells newer from older. */
void position_set_serial(json_t *candidate, int64_t serial);
/* Its place in a tool's own list, which overrides its position in the order. */
void position_set_listed(json_t *candidate, size_t index);
void position_clear(json_t *candidate);

/* What a number in a name counts, if no word says so. */
enum convention {
    CONVENTION_NONE,
    CONVENTION_STEPS,
    CONVENTION_KERAS,
    CONVENTION_LIGHTNING,
};

void position_read_name(json_t *candidate, const char *name, enum convention convention);
/* A loop that has also saved a number 0 may count from 0, so its names give only an order. */
void position_drop_if_zero_based(json_t *candidate);

bool position_is_known(const json_t *candidate);
bool position_has_order(const json_t *candidate);
/* Whether both have the same major and minor number. */
bool position_ties(const json_t *candidate, const json_t *other);
/* For qsort(), oldest first. */
int position_compare(const void *left, const void *right);
