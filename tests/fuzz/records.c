/*
 * While the nodes work, what they have stored is twisted and sealed again, so that its checksum is
 * right. Nothing that is in a record may crash a node, or harm its memory.
 */
#include <string.h>

#include "common/checksum.h"
#include "daemon/io/fs.h"
#include "tests/fuzz/play.h"
#include "tests/fuzz/twist.h"

enum {
    ONE_IN = 2,
    /* Each may lengthen a record, and hundreds would take all the time. */
    MOST_FORGERIES = 16,
};

const ProtobufCMessageDescriptor *const fuzz_input_type = &pb__forged_script__descriptor;

static void forge(const ProtobufCMessageDescriptor *type, struct blob *sealed, unsigned seed)
{
    struct blob packed = {sealed->data, sealed->size - sizeof(checksum)};
    scoped_blob twisted = twist(type, packed, packed, seed);
    void *message = protobuf_c_message_unpack(type, NULL, twisted.size, twisted.data);
    free(sealed->data);
    *sealed = message_seal(memory_require(message));
    message_free(message);
}

static void forge_row(struct table *catalog, struct row *row, unsigned seed)
{
    fuzz_trace("forging %s", row->key);
    row->revision = ++catalog->revision;
    if (strstr(row->key, "/series/"))
        forge(&pb__commit_record__descriptor, &row->value, seed);
    else if (strstr(row->key, "jobs/"))
        forge(&pb__job_record__descriptor, &row->value, seed);
    else if (strstr(row->key, "/nodes/"))
        forge(&pb__node_record__descriptor, &row->value, seed);
}

static void forge_file(const char *path, unsigned seed)
{
    fuzz_trace("forging %s", path);
    scoped_fd here = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    scoped_blob sealed;
    expect(fs_read_file(here, path, SIZE_MAX, &sealed));
    forge(strstr(path, "/marks/") ? &pb__job_index__descriptor : &pb__manifest__descriptor, &sealed,
          seed);
    fuzz_write_file(path, sealed.data, sealed.size);
}

static void forge_after(struct world *world, size_t step)
{
    const Pb__ForgedScript *script = world->context;
    struct table *catalog = &world->catalog;
    for (size_t i = 0; i < script->n_forgeries && i < MOST_FORGERIES; i++) {
        Pb__Forgery *forgery = script->forgeries[i];
        if (forgery->step % script->n_steps != step)
            continue;
        scoped_names files = {0};
        world_list_files("*/{marks/*/*,users/*/jobs/*/*/*.manifest}", &files);
        for (size_t j = 0; j < files.count + catalog->count; j++) {
            unsigned seed = (unsigned)rand_r(&forgery->twist);
            if (seed % ONE_IN != 0)
                continue;
            if (j < files.count)
                forge_file(files.items[j], seed);
            else
                forge_row(catalog, &catalog->rows[j - files.count], seed);
        }
    }
}

void fuzz_run_message(void *input)
{
    const Pb__ForgedScript *script = input;
    struct world world = {.host_count = script->lone ? 1 : HOSTS,
                          .has_archive = script->archive,
                          .is_strict = script->strict,
                          .on_step = forge_after,
                          .context = input};
    play(&world, script->steps, script->n_steps);
}
