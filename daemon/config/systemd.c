#include "daemon/config/systemd.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

bool systemd_started_us(void)
{
    const char *text = getenv("SYSTEMD_EXEC_PID");
    uint64_t pid;
    return text && text_to_number(text, INT32_MAX, &pid) && (pid_t)pid == getpid();
}

bool systemd_path(const char *variable, const char *rest, char *path, size_t size)
{
    const char *directories = getenv(variable);
    if (!systemd_started_us() || !directories || directories[0] != '/')
        return false;
    text_format(path, size, "%.*s%s", (int)strcspn(directories, ":"), directories, rest);
    return true;
}
