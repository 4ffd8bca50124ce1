#include "tests/fuzz/directories.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/json/field.h"
#include "client/cli/scan/scan.h"
#include "common/io.h"
#include "common/scope.h"

#define TABLE "\x57\xfb\x80\x8b\x24\x75\x47\xdb"

void directory_add_file(char *path)
{
    if (*path == '/' || strstr(path, ".."))
        return;
    char *slash = strchr(path, '/');
    if (slash) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    expect(fd < 0 || io_write_all(fd, TABLE, strlen(TABLE)));
}

json_t *directory_list(void)
{
    struct error error;
    json_t *candidates = scan_directory(".", NULL, &error);
    if (!candidates)
        expect_error(&error);
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        json_auto_t *result = candidate_to_result(json_array_get(candidates, i));
        scoped_memory char *printed = json_dumps(result, JSON_COMPACT);
        expect(printed);
        fuzz_trace("%s", printed);
        expect_text(text_of(result, "problem"));
    }
    return candidates;
}
