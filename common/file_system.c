#include "common/file_system.h"

#include <limits.h>
#include <stdint.h>
#include <string.h>
#include <sys/vfs.h>

#include "common/scope.h"
#include "common/text.h"

/* The kernel's headers have only some of these. */
static const struct {
    uint32_t magic;
    enum file_system kind;
} kinds[] = {
    {0x01021994, FILE_SYSTEM_MEMORY},  /* tmpfs */
    {0x858458f6, FILE_SYSTEM_MEMORY},  /* ramfs */
    {0x00006969, FILE_SYSTEM_NETWORK}, /* NFS */
    {0x0bd00bd0, FILE_SYSTEM_NETWORK}, /* Lustre */
    {0x47504653, FILE_SYSTEM_NETWORK}, /* GPFS */
    {0x19830326, FILE_SYSTEM_NETWORK}, /* BeeGFS */
    {0x00c36400, FILE_SYSTEM_NETWORK}, /* CephFS */
    {0x18031977, FILE_SYSTEM_NETWORK}, /* WEKA */
    {0xaad7aaea, FILE_SYSTEM_NETWORK}, /* PanFS */
    {0x5346414f, FILE_SYSTEM_NETWORK}, /* OpenAFS */
    {0xff534d42, FILE_SYSTEM_NETWORK}, /* CIFS */
    {0xfe534d42, FILE_SYSTEM_NETWORK}, /* SMB 2 */
    {0x65735546, FILE_SYSTEM_NETWORK}, /* FUSE, as for GlusterFS and JuiceFS */
};

enum file_system file_system_of(const char *path)
{
    char existing[PATH_MAX];
    text_copy(existing, sizeof existing, path);
    struct statfs status;
    while (statfs(*existing ? existing : "/", &status) < 0) {
        char *slash = strrchr(existing, '/');
        if (!slash)
            return FILE_SYSTEM_DISK;
        *slash = '\0';
    }
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].magic == (uint32_t)status.f_type)
            return kinds[i].kind;
    return FILE_SYSTEM_DISK;
}
