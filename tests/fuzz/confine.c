// These take the place of the C library's functions, for the product and its libraries alike, so
// that no input reaches anything outside the fuzzer. libFuzzer's own files go through fopen().
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "fuzz/fuzz.h"

struct offer {
    const char *name;
    int fd;
};

static struct offer offers[16];
static size_t offer_count;

void fuzz_offer(const char *name, const void *data, size_t size)
{
    int fd = memfd_create(name, MFD_CLOEXEC);
    ASSERT(offer_count < COUNT_OF(offers) && fd_write_all(fd, data, size));
    offers[offer_count++] = (struct offer){name, fd};
}

void fuzz_offer_part(const char *name, struct cursor *input)
{
    struct cursor part = fuzz_part(input);
    if (cursor_left(&part))
        fuzz_offer(name, part.data, part.size);
}

void fuzz_withdraw_offers(void)
{
    while (offer_count)
        close(offers[--offer_count].fd);
}

static int refuse(int number)
{
    errno = number;
    return -1;
}

static const struct offer *find_offer(const char *path)
{
    for (size_t i = offer_count; i--;)
        if (wildcard_match(offers[i].name, path_basename(path), false))
            return &offers[i];
    return NULL;
}

static int open_offer(const char *path, int flags)
{
    const struct offer *offer = find_offer(path);
    if (!offer || flags & (O_WRONLY | O_RDWR | O_DIRECTORY))
        return refuse(ENOENT);
    lseek(offer->fd, 0, SEEK_SET);
    return fcntl(offer->fd, F_DUPFD_CLOEXEC, 0);
}

// The linker sends only the product's calls here; libraries need theirs for locks.
STAND_IN(long, syscall, long number, long folder, const char *path, const struct open_how *how)
{
    return number == SYS_openat2 ? open_offer(path, (int)how->flags) : refuse(ENOSYS);
}

DIR *real_opendir(const char *path) __asm__("__real_opendir");

// libFuzzer lists its corpus between runs, when nothing is on offer.
STAND_IN(DIR *, opendir, const char *path)
{
    errno = ENOENT;
    return offer_count ? NULL : real_opendir(path);
}

// Under other names in C, as the headers' declarations differ from one C library to the next.
#define REPLACE(symbol, result, ...)                                                               \
    long replaces_##symbol(__VA_ARGS__) __asm__(#symbol);                                          \
    long replaces_##symbol(__VA_ARGS__)                                                            \
    {                                                                                              \
        return (result);                                                                           \
    }

REPLACE(open, open_offer(path, flags), const char *path, int flags)
REPLACE(open64, open_offer(path, flags), const char *path, int flags)
REPLACE(__open_2, open_offer(path, flags), const char *path, int flags)
REPLACE(openat, open_offer(path, flags), int folder, const char *path, int flags)
REPLACE(__openat_2, open_offer(path, flags), int folder, const char *path, int flags)
REPLACE(access, find_offer(path) ? 0 : refuse(ENOENT), const char *path)
REPLACE(fork, refuse(EPERM), void)
REPLACE(posix_spawn, EPERM, void)
REPLACE(socket, refuse(EPERM), void)
REPLACE(ptrace, refuse(EPERM), void)
REPLACE(process_vm_readv, refuse(EPERM), void)
REPLACE(kill, refuse(EPERM), void)
REPLACE(dlopen, 0, void)
