#include "client/cli/export/exporter.h"

#include "client/cli/invocation/requests.h"
#include "client/cli/json/field.h"
#include "client/lib/calls/reader.h"
#include "client/lib/connection/client.h"

static bool choose_checkpoint(struct invocation *invocation, pb_Choice *choice, struct error *error)
{
    const pb_Selection *selection = &invocation->selection;
    SET_TEXT(choice->series, invocation_series(invocation));
    choice->which_which = invocation->best ? pb_Choice_best_tag : 0;
    if (!selection->has_id)
        return true;
    choice->which_which = pb_Choice_id_tag;
    choice->id = selection->id;
    json_auto_t *rows = requests_checkpoints(invocation, error);
    if (!selection->has_series)
        SET_TEXT(choice->series, text_of(json_array_get(rows, 0), "series"));
    return rows != NULL;
}

bool exporter_lease(struct exporter *exporter, struct error *error)
{
    struct channel *channel = exporter->invocation->channel;
    pb_Read request = {.selection = exporter->invocation->selection};
    if (!client_check_sees_state_dir(&channel->welcome, error) ||
        !choose_checkpoint(exporter->invocation, &request.choice, error) ||
        !reader_ask(channel, &request, error))
        return false;
    /* What a job has after its training is what its user means. */
    if (!channel->reply.restored.has_checkpoint && !request.selection.has_series) {
        pb_Read final = request;
        SET_TEXT(final.choice.series, FINAL_SERIES);
        if (!reader_ask(channel, &final, error))
            return false;
    }
    exporter->leased = channel->reply.restored;
    return exporter->leased.has_checkpoint ||
           fail(error, ERROR_INVALID,
                "\"%s\" has no checkpoint in the series \"%s\"; see `epochctl ls`",
                request.selection.job, request.choice.series);
}

bool exporter_fill_template(const struct exporter *exporter, const char *template,
                            struct filled_template *filled, struct error *error)
{
    const pb_Checkpoint *checkpoint = &exporter->leased.checkpoint;
    epochd_metric metrics[LIMIT_METRICS];
    for (size_t i = 0; i < checkpoint->metrics_count; i++)
        metrics[i] = (epochd_metric){checkpoint->metrics[i].name, checkpoint->metrics[i].value};
    epochd_output_options values = {
        .epoch = checkpoint->position.epoch,
        .step = checkpoint->position.has_step ? checkpoint->position.step : EPOCHD_UNSET,
        .metrics = metrics,
        .metric_count = checkpoint->metrics_count,
        .integers = &(epochd_metric){"id", (double)checkpoint->id},
        .integer_count = 1};
    return template_fill(template, &values, filled, error);
}

bool exporter_open_output(struct pending_output *output, const struct filled_template *filled,
                          struct error *error)
{
    return pending_output_plan(output, filled, error) &&
           pending_output_open(output, output->target, (uint64_t)clock_steady_ns(), error);
}
