/* The epochd.json of an export, which is complete only if each file that it lists is there. */

#include "client/cli/candidate/candidate.h"
#include "client/cli/layouts/export_manifest.h"
#include "tests/fuzz/directories.h"

void fuzz_run(char *data, size_t size)
{
    fuzz_enter_scratch();
    fuzz_write_file(EXPORT_MANIFEST_NAME, data, size);
    directory_add_file((char[]){"a"});
    directory_add_file((char[]){"d/b"});
    json_auto_t *candidates = directory_list();
    const json_t *candidate = json_array_get(candidates, 0);
    if (!candidate)
        return;
    const json_t *manifest = json_object_get(candidate, "manifest");
    expect(json_is_integer(json_object_get(candidate, "epoch")));

    json_auto_t *copied =
        json_pack("{s:{s:s}, s:{s:s}}", "a", "xxh128", "0a", "d/b", "xxh128", "0b");
    struct error error;
    bool matches = export_manifest_check_copy(manifest, copied, &error);
    if (!matches)
        expect_error(&error);
    const char *name;
    json_t *listed;
    json_object_foreach (json_object_get(manifest, "files"), name, listed)
        expect(json_object_get(copied, name) || !candidate_is_complete(candidate));
}
