/* What stands for the name of a job or a series in paths and in the catalog's keys. */
#pragma once

#include <stdbool.h>

enum {
    JOB_KEY_SIZE = 80
};

/* A harmless hint of the name, for people, and a hash of all of it. */
void job_key_make(const char *name, char key[JOB_KEY_SIZE]);
bool job_key_is_valid(const char *key);
