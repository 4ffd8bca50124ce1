/* Any bytes as a key file and as a store's own file. What is read is the same once rewritten. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/key.h"
#include "common/scope.h"
#include "daemon/model/message.h"
#include "daemon/store/identity.h"
#include "tests/fuzz/fuzz.h"

static void read_key(const char *data, size_t size)
{
    struct error error;
    struct key key;
    struct key again;
    fuzz_write_file("key", data, size);
    if (!key_read("key", &key, &error)) {
        expect_error(&error);
        return;
    }
    expect(key_write("again", &key, &error) && key_read("again", &again, &error));
    expect(strcmp(key_identity(&key).text, key_identity(&again).text) == 0);
    expect(memcmp(key.secret, again.secret, sizeof key.secret) == 0);
}

static void read_store(const char *data, size_t size)
{
    struct error error;
    scoped_fd here = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct store store = {.path = ".", .fd = here};
    struct store again = store;
    fuzz_write_file("epochd.store", data, size);
    if (!store_identify(&store, &error)) {
        expect_error(&error);
        return;
    }
    Pb__KnownNodes known =
        MESSAGE(known_nodes, .format = RECORD_FORMAT, .node = store.node, .catalog = store.catalog);
    expect(store_bind(&store, &(struct task){.known_nodes = &known}, &error));
    expect(store_identify(&again, &error));
    expect(store.node && again.node == store.node && again.catalog == store.catalog);
    message_free(again.known_nodes);
    unlink("epochd.nodes");
}

void fuzz_run(char *data, size_t size)
{
    fuzz_enter_scratch();
    read_key(data, size);
    read_store(data, size);
}
