/* Any bytes as a store's XML, a bucket's address, an endpoint and a shared credentials file. */
#include <stdlib.h>

#include "common/scope.h"
#include "daemon/archive/s3/endpoint.h"
#include "daemon/archive/s3/location.h"
#include "daemon/archive/s3/profile.h"
#include "daemon/archive/s3/xml.h"
#include "daemon/base/memory.h"
#include "tests/fuzz/fuzz.h"

static void read_xml(const char *data, size_t size)
{
    SCOPED(xml_clear) struct xml xml = {0};
    xml_parse(&xml, data, size);
    const char *key = xml_find(&xml, "Key");
    free(key ? memory_copy_text(key) : NULL);
}

static void read_addresses(const char *text)
{
    struct error error;
    struct s3_endpoint endpoint;
    scoped_memory char *address = memory_format(S3_SCHEME "%s", text);
    if (!s3_location_parse(address, &(struct s3_location){0}, &error))
        expect_error(&error);
    if (s3_endpoint_parse(&endpoint, text, "bucket", S3_ADDRESSING_AUTO, &error))
        free(s3_endpoint_url(&endpoint, "region", "bucket", text, NULL));
    else
        expect_error(&error);
}

static void read_profile(const char *data, size_t size)
{
    struct error error;
    fuzz_write_file("credentials", data, size);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials", true);
    setenv("AWS_CONFIG_FILE", "credentials", true);
    SCOPED(profile_clear) struct profile profile;
    if (!profile_load(&profile, &error))
        expect_error(&error);
}

void fuzz_run(char *data, size_t size)
{
    fuzz_enter_scratch();
    read_xml(data, size);
    read_addresses(data);
    read_profile(data, size);
}
