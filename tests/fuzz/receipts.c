/* The epochd.json of an export, which is whole only if each file that it lists is there. */

#include "client/cli/entry.h"
#include "client/cli/receipt.h"
#include "tests/fuzz/directories.h"

void fuzz_run(char *data, size_t size)
{
    fuzz_enter_scratch();
    fuzz_write_file(RECEIPT_NAME, data, size);
    directory_add_file((char[]){"a"});
    directory_add_file((char[]){"d/b"});
    json_auto_t *entries = directory_list();
    const json_t *entry = json_array_get(entries, 0);
    if (!entry)
        return;
    const json_t *receipt = json_object_get(entry, "receipt");
    expect(json_is_integer(json_object_get(entry, "epoch")));

    json_auto_t *copied =
        json_pack("{s:{s:s}, s:{s:s}}", "a", "xxh128", "0a", "d/b", "xxh128", "0b");
    struct error error;
    bool matches = receipt_check_copy(receipt, copied, &error);
    if (!matches)
        expect_error(&error);
    const char *name;
    json_t *listed;
    json_object_foreach (json_object_get(receipt, "files"), name, listed)
        expect(json_object_get(copied, name) || !entry_is_whole(entry));
}
