/* Checks that the library makes for a quick answer, and the daemon again as it trusts no client. */
#pragma once

#include <stdint.h>

#include "common/error.h"

/* Refuses what is too long or not printable. `what` names it in the error, as in "the reason". */
bool rules_check_text(const char *text, size_t limit_bytes, const char *what, struct error *error);
/* As rules_check_text(), and also refuses NULL and the empty string. */
bool rules_check_name(const char *text, size_t limit_bytes, const char *what, struct error *error);

bool rules_check_job_name(const char *name, struct error *error);
bool rules_check_series_name(const char *name, struct error *error);
/* Also refuses those that only epochd fills. */
bool rules_check_saved_series(const char *name, struct error *error);
bool rules_check_launch(const char *fingerprint, const char *launch_id, struct error *error);
bool rules_check_rank(int64_t rank, int64_t world_size, struct error *error);
bool rules_check_position(int64_t epoch, bool has_step, int64_t step, struct error *error);
bool rules_check_alone(bool alone, uint32_t rank, struct error *error);
bool rules_check_count(uint64_t count, uint64_t limit, const char *what, struct error *error);
bool rules_check_metric_name(const char *name, struct error *error);
