/*
 * PyTorch's distributed checkpoint has data files from each rank. Last comes .metadata, a pickle
 * that says where in them each item lies. It records no position.
 */
#include "client/cli/layouts/dcp.h"

#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/candidate/require.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/formats/input.h"
#include "client/cli/formats/pickle.h"
#include "client/lib/base/files.h"
#include "common/text.h"

bool dcp_is_checkpoint(const char *name, const json_t *names)
{
    (void)name;
    return filename_any_matches(names, ".metadata|*.distcp");
}

bool dcp_read(json_t *candidate, const char *path)
{
    const char *name = files_name(path);
    position_read_name(candidate, name, CONVENTION_NONE);
    position_drop_if_zero_based(candidate);
    int64_t number = filename_read_numbers(name).unlabelled;
    if (!position_has_order(candidate) && number >= 0 && !filename_matches(name, "*[!0-9]*"))
        position_set_serial(candidate, number);
    return true;
}

void dcp_check_metadata(json_t *candidate, const char *directory, const char *name)
{
    scoped_input input = input_open(directory, name);
    scoped_pickle metadata = pickle_read(&input);
    json_auto_t *ends = json_object();
    for (const struct pickle_item *item = pickle_items(pickle_get(metadata.root, "storage_data"));
         item; item = item->next) {
        char file[PATH_MAX];
        int64_t offset = pickle_count(item->value, "offset");
        int64_t length = pickle_count(item->value, "length");
        if (offset >= 0 && length >= 0 &&
            pickle_copy_text(pickle_get(item->value, "relative_path"), file, sizeof file))
            require_note_extent(ends, file, (uint64_t)offset, (uint64_t)length);
    }
    require_extents(candidate, directory, ends);
}

/* Without collectives, rank R writes __R.metadata for its files __R_N.distcp. */
void dcp_check_data(json_t *candidate, const char *directory, const char *name)
{
    char own[NAME_MAX + 1];
    text_format(own, sizeof own, "%.*s.metadata", (int)(2 + strcspn(name + 2, "_")), name);
    if (!path_exists(directory, ".metadata") && !path_exists(directory, own))
        candidate_set_problem(candidate, "it lacks .metadata");
}
