/*
 * A layout is how one framework writes a checkpoint: what it looks like, where it records its
 * position, and what a complete one has. Each has a file here, with functions of these three kinds.
 * To add one, list those in the tables of scan/identify.c and scan/integrity.c.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Whether the directory `name`, which has `names` in it, looks like such a checkpoint. */
typedef bool layout_test(const char *name, const json_t *names);

/*
 * Sets the position and the problem of a candidate, whose files have been added. False if the
 * contents of `path` show it to be something else after all.
 */
typedef bool layout_reader(json_t *candidate, const char *path);

/* Checks the files that the file `name` refers to, and sets the candidate's problem. */
typedef void layout_check(json_t *candidate, const char *directory, const char *name);
