/* Any configuration file. What --check-config prints of it reads back as the same settings. */
#include <string.h>

#include "common/scope.h"
#include "daemon/config/file.h"
#include "daemon/config/load.h"
#include "tests/fuzz/fuzz.h"

/* The caller frees it. */
static char *read_and_print(const char *text, size_t size, struct error *error)
{
    static struct config config;
    config_set_defaults(&config);
    fuzz_write_file("conf", text, size);
    if (!config_read_file(&config, "conf", error) || !config_complete(&config, error)) {
        expect_error(error);
        return NULL;
    }
    char *printed;
    FILE *out = open_memstream(&printed, &size);
    config_print(&config, out);
    fclose(out);
    return printed;
}

void fuzz_run(char *data, size_t size)
{
    struct error error;
    fuzz_enter_scratch();
    scoped_memory char *printed = read_and_print(data, size, &error);
    if (!printed)
        return;
    scoped_memory char *again = read_and_print(printed, strlen(printed), &error);
    expect(again && strcmp(printed, again) == 0);
    for (char *rest = printed; rest;)
        expect_text(strsep(&rest, "\n"));
}
