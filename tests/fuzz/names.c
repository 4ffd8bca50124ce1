/* Each line names a file in a directory of checkpoints, which are then listed in order. */
#include <string.h>

#include "client/cli/candidate/position.h"
#include "tests/fuzz/directories.h"

void fuzz_run(char *data, size_t size)
{
    (void)size;
    fuzz_enter_scratch();
    while (data)
        directory_add_file(strsep(&data, "\n"));
    json_auto_t *candidates = directory_list();
    for (size_t i = 1; i < json_array_size(candidates); i++) {
        const json_t *pair[] = {json_array_get(candidates, i - 1), json_array_get(candidates, i)};
        expect(position_compare(&pair[0], &pair[1]) <= 0);
    }
}
