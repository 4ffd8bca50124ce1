#include <sys/resource.h>

#include "daemon/io/fs.h"
#include "tests/unit/unit.h"

static int open_here(void)
{
    return open(".", O_RDONLY | O_DIRECTORY);
}

static void make_outside(int here)
{
    ck_assert(mkdir("outside", FS_PRIVATE_DIR) == 0 && mkdir("tree", FS_PRIVATE_DIR) == 0);
    ck_assert(fs_write_synced(here, "outside/file", 0600, (struct blob){0}));
    ck_assert(symlink("../outside", "tree/link") == 0);
}

TEST(a_tree_deeper_than_paths_and_descriptors_allow_is_removed)
{
    scoped_fd here = open_here();
    scoped_fd inner = fs_ensure_dir(here, "tree", FS_PRIVATE_DIR);
    for (int depth = 0; depth < 3000; depth++) {
        scoped_fd outer = inner;
        inner = fs_ensure_dir(outer, "dir", FS_PRIVATE_DIR);
    }
    ck_assert_int_ge(inner, 0);
    ck_assert(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100}) == 0);
    ck_assert(fs_remove_tree(here, "tree"));
    ck_assert(access("tree", F_OK) < 0);
}

TEST(removal_follows_no_link)
{
    scoped_fd here = open_here();
    make_outside(here);
    ck_assert(fs_remove_tree(here, "tree"));
    ck_assert(access("tree", F_OK) < 0 && access("outside/file", F_OK) == 0);
}

TEST(a_path_cannot_lead_out_of_its_directory)
{
    scoped_fd here = open_here();
    make_outside(here);
    scoped_fd tree = fs_open_dir(here, "tree");
    scoped_fd file = fs_open_beneath(here, "outside/file");
    ck_assert_int_ge(file, 0);
    ck_assert_int_lt(fs_open_beneath(tree, "link/file"), 0);
    ck_assert_int_lt(fs_open_beneath(tree, "../outside/file"), 0);
    ck_assert_int_lt(fs_open_beneath(tree, "/etc/passwd"), 0);
}
