#include "client/cli/results/job_json.h"

#include "client/cli/json/field.h"
#include "client/cli/json/timestamp.h"
#include "client/cli/results/checkpoint_json.h"
#include "client/cli/results/safety.h"
#include "client/cli/results/user_json.h"

static json_t *from_staged(const pb_Staged *staged)
{
    json_t *result = json_object();
    field_set_text(result, "series", staged->series);
    json_object_set_new(result, "epoch", json_integer(staged->position.epoch));
    field_set_optional(result, "step", staged->position.has_step, staged->position.step);
    json_object_set_new(result, "at", timestamp_or_null(true, staged->at_ms));
    return result;
}

static void set_health(json_t *result, const pb_JobHealth *health)
{
    const pb_Wait *wait = &health->wait;
    field_set_number(result, "stalled_ranks", health->stalled_ranks);
    field_set_number(result, "missing_ranks", health->missing_ranks);
    field_set_number(result, "failed_saves", health->failed_saves);
    field_set_text(result, "last_failure", health->last_failure.text);
    json_object_set_new(result, "waiting",
                        health->has_wait ? json_pack("{s:s, s:I, s:I, s:I}", "to", wait->step,
                                                     "ranks", (json_int_t)wait->ranks, "first_rank",
                                                     (json_int_t)wait->first_rank, "seconds",
                                                     (json_int_t)wait->waited_ms / 1000)
                                         : json_null());
    json_object_set_new(result, "staged",
                        health->has_staged ? from_staged(&health->staged) : json_null());
}

json_t *job_json_from_row(const pb_JobRow *row)
{
    json_t *result = json_object();
    field_set_text(result, "name", row->name);
    user_json_set_owner(result, row->uid);
    field_set_text(result, "state", row->state);
    field_set_text(result, "safety", safety_name(safety_of_row(row)));
    field_set_number(result, "attempt", row->attempt);
    json_object_set_new(result, "started", timestamp_or_null(true, row->started_ms));
    field_set_text(result, "coordinator", row->coordinator);
    field_set_number(result, "world_size", row->world_size);
    field_set_number(result, "workers", row->workers);
    json_object_set_new(result, "saved_epoch",
                        json_integer(row->has_newest ? row->newest.epoch : -1));
    field_set_optional(result, "saved_step", row->has_newest && row->newest.has_step,
                       row->newest.step);
    json_object_set_new(result, "saved", timestamp_or_null(row->has_newest_ms, row->newest_ms));
    FIELD_SET_OPTIONAL(result, "saved_id", row, newest_id);
    field_set_text(result, "saved_series", row->newest_series);
    FIELD_SET_OPTIONAL(result, "copies", row, copies);
    field_set_number(result, "volatile_copies", row->volatile_copies);
    FIELD_SET_OPTIONAL(result, "wanted_copies", row, wanted_copies);
    field_set_flag(result, "archived", row->archived);
    field_set_number(result, "checkpoints", row->checkpoints);
    field_set_number(result, "bytes", row->bytes);
    field_set_text(result, "restart_cause", row->restart_cause);
    field_set_number(result, "failures_in_a_row", row->failures_in_a_row);
    field_set_optional(result, "unsaved_seconds", strcmp(row->state, "running") == 0,
                       safety_unsaved_seconds(row));
    json_object_set_new(result, "last_active",
                        timestamp_or_null(row->has_last_active_ms, row->last_active_ms));
    field_set_flag(result, "run_ended", row->run_ended);
    set_health(result, &row->health);
    return result;
}

json_t *job_json_from_rank(const pb_RankRow *row)
{
    json_t *result = json_object();
    field_set_number(result, "rank", row->rank);
    field_set_text(result, "state", row->state);
    field_set_optional(result, "seconds", row->has_lasted_ms, row->lasted_ms / 1000);
    field_set_flag(result, "awaited", row->awaited);
    field_set_text(result, "node", row->node);
    FIELD_SET_OPTIONAL(result, "pid", row, pid);
    return result;
}

json_t *job_json_from_event(const pb_EventRow *row)
{
    json_t *result = json_object();
    json_object_set_new(result, "at", timestamp_or_null(true, row->at_ms));
    field_set_text(result, "kind", row->kind);
    field_set_number(result, "attempt", row->attempt);
    checkpoint_json_set_commit(result, row->has_commit ? &row->commit : NULL);
    field_set_text(result, "cause", row->cause);
    json_object_set_new(result, "failed", json_boolean(row->failed));
    return result;
}

bool job_json_is_live(const json_t *job)
{
    return has_text(job, "state", "running") || has_text(job, "state", "starting");
}
