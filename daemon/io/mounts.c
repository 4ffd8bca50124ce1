#include "daemon/io/mounts.h"

#include <ctype.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>

#include "common/text.h"
#include "daemon/io/fs.h"

/* A vendor's unit counts only once it is enabled. */
#define UNIT_DIRECTORIES "/{etc,run}/systemd/{system,system/*.wants,system/*.requires}"
#define AUTOFS_MASTERS "/etc/{auto.master,autofs/auto.master,auto.master.d/*.autofs}"
#define AUTOFS_DIRECT_MAP "/-"

enum {
    TABLE_LINE_BYTES = 2 * PATH_MAX
};

/* A table in the format of fstab: words apart by blanks, which octal escapes stand for in them. */
struct table {
    FILE *file;
    struct mntent row;
    char line[TABLE_LINE_BYTES];
};

static void table_close(struct table *table)
{
    if (table->file)
        endmntent(table->file);
}

#define scoped_table SCOPED(table_close) struct table

static bool table_next(struct table *table)
{
    return table->file && getmntent_r(table->file, &table->row, table->line, sizeof table->line);
}

static bool is_same_path(const char *listed, const char *point)
{
    size_t length = strlen(point);
    return strncmp(listed, point, length) == 0 && !listed[length + strspn(listed + length, "/")];
}

/* A subvolume may be mounted where it lies anyway, and a directory bound onto itself on purpose. */
static bool is_in_fstab(const char *point, bool *may_be_itself)
{
    scoped_table fstab = {.file = setmntent(_PATH_MNTTAB, "re")};
    while (table_next(&fstab)) {
        if (is_same_path(fstab.row.mnt_dir, point)) {
            *may_be_itself = is_same_path(fstab.row.mnt_fsname, point) ||
                             strcmp(fstab.row.mnt_type, "btrfs") == 0;
            return true;
        }
    }
    return false;
}

/* A mount unit has the name of its mount point, escaped. One that is masked is no regular file. */
static bool has_unit(const char *point)
{
    char name[NAME_MAX + 1] = "";
    for (const char *at = point + 1; *at; at++) {
        bool is_plain =
            isalnum((unsigned char)*at) || strchr(":_", *at) || (*at == '.' && at > point + 1);
        if (is_plain || *at == '/')
            text_append(name, sizeof name, "%c", is_plain ? *at : '-');
        else
            text_append(name, sizeof name, "\\x%02x", (unsigned char)*at);
    }
    scoped_memory char *pattern = memory_format(UNIT_DIRECTORIES "/%s.{mount,automount}", name);
    SCOPED(globfree) glob_t units = {0};
    glob(pattern, GLOB_BRACE | GLOB_NOESCAPE, NULL, &units);
    struct stat status;
    for (size_t i = 0; i < units.gl_pathc; i++)
        if (stat(units.gl_pathv[i], &status) == 0 && S_ISREG(status.st_mode))
            return true;
    return false;
}

/* Each line of a map begins with a mount point. The master map may name direct maps instead. */
static bool is_in_map(const char *map, const char *point, bool is_master)
{
    scoped_table table = {.file = setmntent(map, "re")};
    while (table_next(&table))
        if (is_same_path(table.row.mnt_fsname, point) ||
            (is_master && strcmp(table.row.mnt_fsname, AUTOFS_DIRECT_MAP) == 0 &&
             is_in_map(table.row.mnt_dir, point, false)))
            return true;
    return false;
}

static bool is_in_autofs(const char *point)
{
    SCOPED(globfree) glob_t masters = {0};
    glob(AUTOFS_MASTERS, GLOB_BRACE, NULL, &masters);
    for (size_t i = 0; i < masters.gl_pathc; i++)
        if (is_in_map(masters.gl_pathv[i], point, true))
            return true;
    return false;
}

/* Who lists it as a mount point, or NULL. */
static const char *find_listing(const char *point, bool *may_be_itself)
{
    if (is_in_fstab(point, may_be_itself))
        return _PATH_MNTTAB;
    if (has_unit(point))
        return "a systemd unit";
    return is_in_autofs(point) ? "autofs" : NULL;
}

/* Undoes the kernel's octal escapes. */
static void unescape(char *text)
{
    char *to = text;
    for (const char *at = text; *at; to++) {
        bool is_escape = *at == '\\' && strspn(at + 1, "01234567") >= 3;
        *to = (char)(is_escape ? (at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0') : *at);
        at += is_escape ? 4 : 1;
    }
    *to = '\0';
}

/* What a mount shows at a path, as "DEVICE/PATH/ON/IT". NULL if the path is not in that mount. */
static char *locate(char *mountinfo_line, const char *path, bool *is_its_top)
{
    enum {
        DEVICE = 2,
        ROOT,
        POINT,
        FIELD_COUNT
    };
    char *fields[FIELD_COUNT];
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (!(fields[i] = strsep(&mountinfo_line, " ")))
            return NULL;
        unescape(fields[i]);
    }
    size_t length = fields[POINT][1] ? strlen(fields[POINT]) : 0;
    if (strncmp(path, fields[POINT], length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    *is_its_top = !path[length];
    return memory_format("%s%s%s", fields[DEVICE], fields[ROOT][1] ? fields[ROOT] : "",
                         path + length);
}

/* A directory that is bound onto itself, as systemd's ReadWritePaths= does, is not mounted. */
static bool is_mounted(const char *point, bool may_be_itself)
{
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    if (!mounts)
        return true;
    scoped_names on_it = {0};
    scoped_names beneath = {0};
    scoped_memory char *line = NULL;
    for (size_t size = 0; getline(&line, &size, mounts) > 0;) {
        bool is_its_top;
        scoped_memory char *place = locate(line, point, &is_its_top);
        if (place)
            names_add(is_its_top ? &on_it : &beneath, place);
    }
    fclose(mounts);
    for (size_t i = 0; i < on_it.count; i++) {
        bool is_itself = false;
        for (size_t j = 0; j < beneath.count; j++)
            is_itself |= strcmp(on_it.items[i], beneath.items[j]) == 0;
        if (!is_itself || may_be_itself)
            return true;
    }
    return false;
}

static bool has_type(const struct statfs *disk, uint32_t magic)
{
    return (uint32_t)disk->f_type == magic;
}

/* Opening the directory has autofs mount it, if that can be done. */
static bool is_left_to_autofs(const char *path)
{
    scoped_fd fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct statfs disk;
    return fd >= 0 && fstatfs(fd, &disk) == 0 && has_type(&disk, AUTOFS_SUPER_MAGIC);
}

/* Sets `point` to the first that is listed and not mounted, on the way from `path` to the root. */
static const char *find_unmounted(const char *path, char point[PATH_MAX])
{
    text_copy(point, PATH_MAX, path);
    for (char *slash; *point == '/' && (slash = strrchr(point, '/')); *slash = '\0') {
        bool may_be_itself = false;
        const char *listing = slash[1] ? find_listing(point, &may_be_itself) : NULL;
        scoped_memory char *real = listing ? realpath(point, NULL) : NULL;
        if (listing && !(real && is_mounted(real, may_be_itself)))
            return listing;
    }
    return NULL;
}

/* The longest start of the path that exists, with no link in it. */
static char *resolve_start(const char *path)
{
    char *real = realpath(path, NULL);
    scoped_memory char *copy = memory_copy_text(path);
    const char *parent = dirname(copy);
    return real || strcmp(parent, path) == 0 ? real : resolve_start(parent);
}

bool mounts_check(const char *path, const char *what, struct error *error)
{
    if (is_left_to_autofs(path))
        return fail(error, ERROR_UNAVAILABLE, "autofs has not mounted %s %s", what, path);
    char point[PATH_MAX];
    scoped_memory char *real = resolve_start(path);
    const char *listing = find_unmounted(path, point);
    if (!listing && real)
        listing = find_unmounted(real, point);
    return !listing || fail(error, ERROR_UNAVAILABLE,
                            "%s %s is not mounted: %s lists %s as a mount point; mount it", what,
                            path, listing, point);
}

bool mounts_is_volatile(int directory)
{
    struct statfs disk;
    return fstatfs(directory, &disk) == 0 &&
           (has_type(&disk, TMPFS_MAGIC) || has_type(&disk, RAMFS_MAGIC));
}
