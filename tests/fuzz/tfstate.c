/* TensorFlow's state file. It reads back the same once written, also with a checkpoint added. */
#include <string.h>
#include <unistd.h>

#include "client/cli/formats/tfstate.h"
#include "client/cli/json/field.h"
#include "tests/fuzz/directories.h"

static void check_round_trip(const json_t *state)
{
    struct error error;
    unlink("again");
    expect(tfstate_write(state, "again", &error));
    json_auto_t *again = tfstate_read("again", &error);
    expect(json_equal(state, again));
}

/* Following a prefix opens files, and only our own may be opened. */
static bool stay_inside(const json_t *prefixes)
{
    for (size_t i = 0; i < json_array_size(prefixes); i++) {
        const char *prefix = text_at(prefixes, i);
        if (strstr(prefix, "..") || (*prefix == '/' && strstr(prefix, "/nonexistent/") != prefix))
            return false;
    }
    return true;
}

static void list_checkpoints(size_t count)
{
    char files[] = "a-1.index a-1.data-00000-of-00001 v-2-00000-of-00002 d/b-3 d/b-3.meta";
    for (char *rest = files; rest;)
        directory_add_file(strsep(&rest, " "));
    json_auto_t *candidates = directory_list();
    expect(json_array_size(candidates) == count);
}

void fuzz_run(char *data, size_t size)
{
    fuzz_enter_scratch();
    fuzz_write_file(TFSTATE_DEFAULT_NAME, data, size);
    struct error error;
    json_auto_t *state = tfstate_read(TFSTATE_DEFAULT_NAME, &error);
    if (!state) {
        expect_error(&error);
        return;
    }
    check_round_trip(state);
    json_auto_t *prefixes = tfstate_prefixes(state);
    if (stay_inside(prefixes))
        list_checkpoints(json_array_size(prefixes));

    tfstate_add(state, "new");
    check_round_trip(state);
    json_auto_t *more = tfstate_prefixes(state);
    expect(strcmp(text_at(more, json_array_size(more) - 1), "new") == 0);
}
