#include "client/cli/export/plain.h"

#include "client/cli/files/path.h"
#include "client/cli/files/tree.h"
#include "client/cli/layouts/export_manifest.h"
#include "client/lib/base/files.h"

/* The directory of each part that has files, by its name within the export. */
static bool list_parts(const struct exporter *exporter, json_t *parts, struct error *error)
{
    struct channel *channel = exporter->invocation->channel;
    json_object_set_new(parts, "", json_string(exporter->leased.path));
    for (uint32_t rank = 0; rank < exporter->leased.checkpoint.world_size; rank++) {
        channel_request(channel, pb_Request_open_shard_tag)->open_shard =
            (pb_OpenShard){exporter->leased.checkpoint.id, rank};
        if (!channel_call(channel, pb_Reply_shard_tag, error))
            return false;
        char name[64];
        text_format(name, sizeof name, EXPORT_SHARDS_NAME "/%u", rank);
        if (!channel->reply.shard.empty)
            json_object_set_new(parts, name, json_string(channel->reply.shard.path));
    }
    return true;
}

static bool copy_parts(struct exporter *exporter, json_t *parts, const char *to,
                       struct error *error)
{
    json_auto_t *sizes = json_object();
    const char *name;
    json_t *from;
    json_object_foreach (parts, name, from)
        if (!tree_measure(json_string_value(from), name, sizes, error))
            return false;
    exporter->copier.total_bytes = tree_total(sizes);
    json_object_foreach (parts, name, from) {
        char path[PATH_MAX];
        if (!files_join(path, to, name) || !files_make_path(path))
            return fail_errno(error, "cannot write in %s", to);
        if (!copier_copy(&exporter->copier, json_string_value(from), path, name, error))
            return false;
    }
    return true;
}

static bool check_is_free(const char *path, struct error *error)
{
    struct error ignored;
    json_auto_t *names = path_list(path, &ignored);
    return (names ? json_array_size(names) == 0 : access(path, F_OK) < 0) ||
           fail(error, ERROR_INVALID,
                "%s exists; remove it, or give another path, such as DIR/ckpt-{epoch}", path);
}

bool export_plain(struct exporter *exporter, const json_t *contents, struct error *error)
{
    struct filled_template filled;
    scoped_pending_output output = {0};
    json_auto_t *parts = json_object();
    if (!exporter_fill_template(exporter, exporter->invocation->path, &filled, error) ||
        !check_is_free(filled.path, error) || !list_parts(exporter, parts, error) ||
        !exporter_open_output(&output, &filled, error))
        return false;
    text_copy(exporter->written_path, PATH_MAX, output.target);
    return copy_parts(exporter, parts, output.path, error) &&
           export_manifest_write(output.path, contents, exporter->copier.copied, error) &&
           check_is_free(output.target, error) && pending_output_publish(&output, error);
}
