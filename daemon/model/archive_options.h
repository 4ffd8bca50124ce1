/* The settings that concern how an archive is reached. */
#pragma once

#include <stdbool.h>

enum s3_addressing {
    S3_ADDRESSING_AUTO,
    S3_ADDRESSING_PATH,
    S3_ADDRESSING_VIRTUAL,
};

struct archive_options {
    enum s3_addressing s3_addressing;
    bool s3_instance_metadata;
};
