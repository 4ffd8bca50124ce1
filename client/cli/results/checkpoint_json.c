#include "client/cli/results/checkpoint_json.h"

#include <math.h>

#include "client/cli/json/field.h"
#include "client/cli/json/timestamp.h"
#include "common/error.h"

/* JSON has no NaN or infinity. */
static json_t *metrics_to_json(const pb_Checkpoint *checkpoint)
{
    json_t *metrics = json_object();
    for (size_t i = 0; i < checkpoint->metrics_count; i++) {
        const pb_Metric *metric = &checkpoint->metrics[i];
        json_object_set_new(metrics, metric->name,
                            isfinite(metric->value) ? json_real(metric->value) : json_null());
    }
    return metrics;
}

static const char *state_name(pb_Condition condition)
{
    switch (condition) {
    case pb_Condition_GOOD:
        return "committed";
    case pb_Condition_DAMAGED:
        return "damaged";
    case pb_Condition_REJECTED:
        return "rejected";
    }
    return "unknown";
}

static void set_id_and_position(json_t *result, uint64_t id, const char *series,
                                const pb_Position *position)
{
    field_set_optional(result, "id", position, (int64_t)id);
    field_set_text(result, "series", series);
    field_set_optional(result, "epoch", position, position ? position->epoch : 0);
    field_set_optional(result, "step", position && position->has_step,
                       position ? position->step : 0);
}

json_t *checkpoint_json_describe(const pb_Checkpoint *checkpoint)
{
    json_t *result = json_object();
    set_id_and_position(result, checkpoint->id, checkpoint->series, &checkpoint->position);
    json_object_set_new(result, "created", timestamp_or_null(true, checkpoint->created_ms));
    field_set_number(result, "attempt", checkpoint->attempt);
    field_set_number(result, "world_size", checkpoint->world_size);
    field_set_text(result, "fingerprint", checkpoint->fingerprint);
    json_object_set_new(result, "metrics", metrics_to_json(checkpoint));
    return result;
}

json_t *checkpoint_json_from_row(const pb_CheckpointRow *row)
{
    json_t *result = checkpoint_json_describe(&row->checkpoint);
    field_set_number(result, "stage", row->stage);
    field_set_number(result, "bytes", row->bytes);
    json_object_set_new(result, "nodes", json_array());
    field_set_number(result, "copies", row->copies);
    field_set_number(result, "volatile_copies", row->volatile_copies);
    field_set_flag(result, "archived", row->archived);
    field_set_flag(result, "pinned", row->pinned);
    field_set_text(result, "path", row->has_path ? row->path : NULL);
    field_set_text(result, "state", state_name(row->condition));
    field_set_text(result, "reason", row->reason);
    if (row->has_problem) {
        field_set_text(result, "problem", row->problem.text);
        field_set_flag(result, "damaged", row->problem.code == ERROR_LOST);
    }
    return result;
}

void checkpoint_json_set_commit(json_t *object, const pb_Commit *commit)
{
    if (commit)
        set_id_and_position(object, commit->id, commit->series, &commit->position);
    else
        set_id_and_position(object, 0, NULL, NULL);
}
