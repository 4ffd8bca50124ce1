/* What kind of file system a path is on. */
#pragma once

enum file_system {
    FILE_SYSTEM_DISK,
    FILE_SYSTEM_MEMORY,
    FILE_SYSTEM_NETWORK, /* other machines may have it too */
};

/* For an absolute path. One that does not exist is where its nearest ancestor is. May block. */
enum file_system file_system_of(const char *path);
