#include "client/cli/layouts/tensorflow_index.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/candidate/require.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/formats/input.h"
#include "client/cli/formats/tensor_bundle.h"
#include "client/cli/json/field.h"
#include "client/lib/base/files.h"
#include "common/scope.h"
#include "common/text.h"

#define VALUE "/.ATTRIBUTES/VARIABLE_VALUE" /* after an attribute's name */

/* What the tensors say. A number that is missing is -1. */
struct index_counters {
    int64_t in_name; /* the one that ends the stem */
    int64_t global_step, saves;
    int64_t epoch, batch, batches; /* of tf-keras's BackupAndRestore */
    bool has_objects, from_keras, names_its_steps;

    const char *directory, *stem;
    json_t *ends;
};

void tensorflow_index_check_table(json_t *candidate, const char *path)
{
    scoped_input input = input_open(path, "");
    if (!tensor_bundle_is_table(&input))
        candidate_set_problem(candidate, "%s is cut short, or cannot be read", files_name(path));
}

static void note_tensor(void *context, const struct bundle_tensor *tensor)
{
    struct index_counters *counters = context;
    char data[PATH_MAX];
    text_format(data, sizeof data, "%s.data-%05" PRIu64 "-of-%05" PRIu64, counters->stem,
                tensor->shard, tensor->shard_count);
    require_note_extent(counters->ends, data, tensor->offset, tensor->size);
    counters->has_objects |= strcmp(tensor->name, "_CHECKPOINTABLE_OBJECT_GRAPH") == 0;
    counters->from_keras |= filename_matches(tensor->name, "layer_with_weights-*|keras_api/*");
    if (!tensor->is_integer_scalar)
        return;

    scoped_input input = input_open(counters->directory, data);
    uint8_t bytes[sizeof(int64_t)];
    if (tensor->size == 0 || tensor->size > sizeof bytes ||
        !input_read(&input, tensor->offset, bytes, tensor->size) ||
        bytes[tensor->size - 1] >= INT8_MAX)
        return;
    int64_t value = (int64_t)input_decode(bytes, tensor->size);
    const struct {
        const char *name;
        int64_t *member;
    } wanted[] = {{"global_step", &counters->global_step},
                  {"save_counter" VALUE, &counters->saves},
                  {"ckpt_saved_epoch" VALUE, &counters->epoch},
                  {"ckpt_saved_batch" VALUE, &counters->batch},
                  {"train_counter" VALUE, &counters->batches}};
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        if (strcmp(tensor->name, wanted[i].name) == 0)
            *wanted[i].member = value;
    counters->names_its_steps |= value == counters->in_name &&
                                 filename_matches(tensor->name, "*step*|*/iter/*|*iterations/*");
}

/* The number after the last dash, or -1. */
static int64_t number_in(const char *stem)
{
    const char *dash = strrchr(stem, '-');
    uint64_t number;
    const char *end = dash ? text_read_number(dash + 1, &number) : NULL;
    return end && !*end ? (int64_t)number : -1;
}

/* Also checks the data files against it. */
static struct index_counters read_index(json_t *candidate, const char *directory, const char *stem)
{
    char name[PATH_MAX];
    text_format(name, sizeof name, "%s.index", stem);
    json_auto_t *ends = json_object();
    struct index_counters counters = {.in_name = number_in(stem),
                                      .global_step = -1,
                                      .saves = -1,
                                      .epoch = -1,
                                      .batch = -1,
                                      .batches = -1,
                                      .directory = directory,
                                      .stem = stem,
                                      .ends = ends};
    scoped_input index = input_open(directory, name);
    tensor_bundle_read(&index, note_tensor, &counters);
    require_extents(candidate, directory, ends);
    counters.ends = NULL;
    return counters;
}

void tensorflow_index_check(json_t *candidate, const char *directory, const char *name)
{
    char stem[PATH_MAX];
    char data[PATH_MAX];
    char path[PATH_MAX];
    text_format(stem, sizeof stem, "%.*s", (int)(strlen(name) - strlen(".index")), name);
    text_format(data, sizeof data, "%s.data-00000-of-00001", stem);
    if (path_exists(directory, data) && files_join(path, directory, name))
        tensorflow_index_check_table(candidate, path);
    read_index(candidate, directory, stem);
}

/* The backup does not say how long an epoch is, but the count of all batches may show it. */
static bool ends_epoch(const struct index_counters *counters)
{
    int64_t epochs = counters->epoch + 1;
    return counters->batch < 0 || (epochs > 1 && counters->batches % epochs == 0 &&
                                   counters->batches / epochs == counters->batch + 1);
}

static void set_position(json_t *candidate, const char *stem, const struct index_counters *counters)
{
    bool is_numbered = counters->in_name >= 0;
    bool counts_saves = is_numbered && counters->in_name == counters->saves;
    bool counts_epochs = filename_matches(stem, "ckpt-[0-9]*") && !counts_saves;
    if (counters->epoch >= 0)
        position_set(candidate, counters->epoch, ends_epoch(counters) ? -1 : counters->batch);
    else if (counters->global_step >= 0)
        position_set_steps(candidate, 0, counters->global_step);
    else if (counters->saves < 0 && (counters->from_keras || filename_matches(stem, "*.ckpt")))
        position_read_name(candidate, stem, CONVENTION_KERAS);
    else if (!is_numbered)
        position_read_name(candidate, stem, CONVENTION_NONE);
    else if (counters->names_its_steps && !counts_saves)
        position_set_steps(candidate, 0, counters->in_name);
    else if (counts_epochs)
        position_set_epochs(candidate, counters->in_name);
    else if (counts_saves || (counters->has_objects && counters->saves < 0))
        position_set_serial(candidate, counters->in_name);
    else
        position_assume_steps(candidate, counters->in_name);
    field_set_flag(candidate, "from_keras", counters->from_keras && counters->saves < 0);
}

void tensorflow_index_read(json_t *candidate, const char *directory, const char *stem)
{
    struct index_counters counters = read_index(candidate, directory, stem);
    set_position(candidate, stem, &counters);
}
