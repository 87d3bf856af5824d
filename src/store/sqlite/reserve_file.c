#include "store/sqlite/reserve_file.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define RESERVE_BYTES_MAX (8 << 20)
#define DISK_SHARE 16

void reserve_file_init(struct reserve_file *reserve, const char *state_dir)
{
    *reserve = (struct reserve_file){
        .folder = g_strdup(state_dir),
        .path = g_build_filename(state_dir, "ballast", NULL),
        .bytes = RESERVE_BYTES_MAX,
    };
    struct statvfs disk;
    if (statvfs(state_dir, &disk) == 0 && disk.f_blocks > 0)
        reserve->bytes = (int64_t)MIN(disk.f_blocks * disk.f_frsize / DISK_SHARE, RESERVE_BYTES_MAX);
    if (!reserve_file_has_room(reserve, 2 * reserve->bytes))
        reserve_file_drop(reserve);
}

void reserve_file_clear(struct reserve_file *reserve)
{
    g_free(reserve->folder);
    g_free(reserve->path);
}

bool reserve_file_has_room(const struct reserve_file *reserve, int64_t reusable_bytes)
{
    struct statvfs disk;
    if (statvfs(reserve->folder, &disk) != 0 || disk.f_blocks == 0)
        return true;
    /* Emptying the log frees about as much as the reserve did, and the reserve must fit again. */
    return (int64_t)(disk.f_bavail * disk.f_frsize) + reusable_bytes >= 3 * reserve->bytes;
}

void reserve_file_take(const struct reserve_file *reserve)
{
    if (!reserve_file_has_room(reserve, 0))
        return;
    int fd = open(reserve->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    if (posix_fallocate(fd, 0, reserve->bytes) != 0)
        reserve_file_drop(reserve);
    close(fd);
}

void reserve_file_drop(const struct reserve_file *reserve)
{
    unlink(reserve->path);
}
