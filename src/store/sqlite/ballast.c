#include "store/sqlite/ballast.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define MOST_BYTES (8 << 20)
#define DISK_SHARE 16

void ballast_init(struct ballast *ballast, const char *state_dir)
{
    *ballast = (struct ballast){
        .folder = g_strdup(state_dir),
        .path = g_build_filename(state_dir, "ballast", NULL),
        .bytes = MOST_BYTES,
    };
    struct statvfs disk;
    if (statvfs(state_dir, &disk) == 0 && disk.f_blocks > 0)
        ballast->bytes = (int64_t)MIN(disk.f_blocks * disk.f_frsize / DISK_SHARE, MOST_BYTES);
    if (!ballast_has_room(ballast, 2 * ballast->bytes))
        ballast_drop(ballast);
}

void ballast_clear(struct ballast *ballast)
{
    g_free(ballast->folder);
    g_free(ballast->path);
}

bool ballast_has_room(const struct ballast *ballast, int64_t reusable_bytes)
{
    struct statvfs disk;
    if (statvfs(ballast->folder, &disk) != 0 || disk.f_blocks == 0)
        return true;
    /* Emptying the log frees about as much as the ballast did, and the ballast must fit again. */
    return (int64_t)(disk.f_bavail * disk.f_frsize) + reusable_bytes >= 3 * ballast->bytes;
}

void ballast_take(const struct ballast *ballast)
{
    if (!ballast_has_room(ballast, 0))
        return;
    int fd = open(ballast->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    if (posix_fallocate(fd, 0, ballast->bytes) != 0)
        ballast_drop(ballast);
    close(fd);
}

void ballast_drop(const struct ballast *ballast)
{
    unlink(ballast->path);
}
