// Preloaded into the server: a disk that can fail or lose power, and a clock that can step.
//
// The database's own files play the page cache. What has reached the disk is in a second file
// beside each, and only a sync puts it there. `machine.rs` is the other half.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { WAL = 1, FILES = 2, PAGE = 4096, PAGES_MAX = 1 << 16, FDS_MAX = 1 << 12 };
// A commit has many writes and one sync, and most can go wrong around the sync.
enum { WRITE_COST = 1, SYNC_COST = 8 };
static const char *const NAMES[FILES] = {"/messageroom.db", "/messageroom.db-wal"};

// Shared with the harness, and outlives the process. In the order of `Knob` in machine.rs.
static struct {
    _Atomic int64_t fuse, is_full, read_errors, write_errors, sync_errors, spares_wal, ignores_syncs, clock_offset;
    _Atomic int64_t random, hits, clock_hits;
    bool is_dirty[FILES][PAGES_MAX];
} *shared;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int failed_syncs[FILES], failures_told[FDS_MAX];
static ssize_t (*real_pread)(int, void *, size_t, off64_t);
static ssize_t (*real_pwrite)(int, const void *, size_t, off64_t);
static int (*real_fsync)(int);
static int (*real_clock)(clockid_t, struct timespec *);

static void require(bool holds, const char *what) {
    if (!holds) {
        perror(what);
        abort();
    }
}

__attribute__((constructor)) static void attach(void) {
    real_pread = dlsym(RTLD_NEXT, "pread64");
    real_pwrite = dlsym(RTLD_NEXT, "pwrite64");
    real_fsync = dlsym(RTLD_NEXT, "fsync");
    real_clock = dlsym(RTLD_NEXT, "clock_gettime");
    int fd = open(getenv("SHIM_CONTROL"), O_RDWR);
    require(fd >= 0 && ftruncate(fd, sizeof *shared) == 0, "shim: open the control file");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(shared != MAP_FAILED, "shim: map the control file");
    close(fd);
}

// Which of NAMES this is, or -1.
static int file_of(int fd, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    const char *name = strrchr(path, '/');
    for (int file = 0; name && file < FILES; file++) {
        if (strcmp(name, NAMES[file]) == 0) return file;
    }
    return -1;
}

static void burn_fuse(int64_t cost) {
    if (shared->fuse > 0 && atomic_fetch_sub(&shared->fuse, cost) <= cost) raise(SIGKILL);
}

static bool strikes(int64_t percent) {
    if (percent == 0) return false;
    unsigned state = (unsigned)shared->random++ * 2654435761u;
    bool is_hit = rand_r(&state) % 100 < percent;
    shared->hits += is_hit;
    return is_hit;
}

static int fail(int error) {
    errno = error;
    return -1;
}

ssize_t pread64(int fd, void *bytes, size_t count, off64_t offset) {
    char path[PATH_MAX];
    if (shared->read_errors && file_of(fd, path) >= 0 && strikes(shared->read_errors)) return fail(EIO);
    return real_pread(fd, bytes, count, offset);
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    char path[PATH_MAX];
    int file = file_of(fd, path);
    if (file < 0) return real_pwrite(fd, bytes, count, offset);
    require((offset + count) / PAGE < PAGES_MAX, "shim: the database is too large");

    pthread_mutex_lock(&lock);
    burn_fuse(WRITE_COST);
    int error = strikes(shared->is_full * 100) ? ENOSPC : strikes(shared->write_errors) ? EIO : 0;
    // A write that fails may have been done in part.
    if (error) count /= 2;
    for (size_t page = offset / PAGE; page * PAGE < offset + count; page++) shared->is_dirty[file][page] = true;
    ssize_t written = real_pwrite(fd, bytes, count, offset);
    pthread_mutex_unlock(&lock);
    return error ? fail(error) : written;
}

static void write_back(int fd, int file, const char *path) {
    char name[PATH_MAX + 8], bytes[PAGE];
    snprintf(name, sizeof name, "%s.disk", path);
    struct stat cached;
    int disk = open(name, O_WRONLY | O_CREAT, 0600);
    require(disk >= 0 && fstat(fd, &cached) == 0 && ftruncate(disk, cached.st_size) == 0, "shim: open the disk");
    for (off64_t page = 0; page * PAGE < cached.st_size; page++) {
        if (!shared->is_dirty[file][page]) continue;
        ssize_t count = real_pread(fd, bytes, PAGE, page * PAGE);
        require(count >= 0 && real_pwrite(disk, bytes, count, page * PAGE) == count, "shim: write to the disk");
        shared->is_dirty[file][page] = false;
    }
    close(disk);
}

int fsync(int fd) {
    char path[PATH_MAX];
    int file = file_of(fd, path);
    if (file < 0) return real_fsync(fd);
    require(fd < FDS_MAX, "shim: too many open files");

    pthread_mutex_lock(&lock);
    burn_fuse(SYNC_COST);
    if (!(file == WAL && shared->spares_wal) && strikes(shared->sync_errors)) {
        // As in Linux: the pages stay readable, but count as clean and are never written.
        memset(shared->is_dirty[file], 0, PAGES_MAX);
        failed_syncs[file]++;
    } else if (!shared->ignores_syncs) {
        write_back(fd, file, path);
    }
    // Also as in Linux: each descriptor is told of a failure once.
    bool has_failed = failures_told[fd] != failed_syncs[file];
    failures_told[fd] = failed_syncs[file];
    burn_fuse(SYNC_COST);
    pthread_mutex_unlock(&lock);
    return has_failed ? fail(EIO) : 0;
}

int fdatasync(int fd) { return fsync(fd); }

ssize_t pread(int fd, void *bytes, size_t count, off_t offset) { return pread64(fd, bytes, count, offset); }

ssize_t pwrite(int fd, const void *bytes, size_t count, off_t offset) { return pwrite64(fd, bytes, count, offset); }

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!shared) attach();
    int result = real_clock(clock, time);
    if (clock == CLOCK_REALTIME) {
        time->tv_sec += shared->clock_offset;
        shared->clock_hits++;
    }
    return result;
}
