/* Choosing among listed jobs. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Whether it has a wildcard of the shell's. */
bool job_filter_is_pattern(const char *word);
/* As a name, or as a pattern. */
bool job_filter_matches(const char *word, const json_t *job);

/* `list` has words with commas between them. These refuse a word that no job could have. */
bool job_filter_check_states(const char *list, struct error *error);
bool job_filter_check_safeties(const char *list, struct error *error);
/* In any letter case. */
bool job_filter_lists(const char *list, const char *word);

bool job_filter_finished_long_ago(const json_t *job);
