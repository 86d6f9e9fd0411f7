#include "record/beacon.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "translate/home.h"

_Static_assert(offsetof(struct beacon_page, mode) == HINDCAST_MODE_WORD_ &&
                   offsetof(struct beacon_page, bell) == HINDCAST_BELL_WORD_ &&
                   offsetof(struct beacon_page, message) == HINDCAST_MESSAGE_WORD_ &&
                   offsetof(struct beacon_page, life) == HINDCAST_LIFE_WORD_,
               "the layout that programs are built with");

bool beacon_is_mapped(struct mappings *mappings)
{
    const struct mapping *mapping = mappings_at(mappings, HINDCAST_BEACON_);
    return mapping && mapping->region.path &&
           string_starts(mapping->region.path, "/memfd:" BEACON_FILE_NAME);
}

bool beacon_has_recorder(int memory, struct mappings *mappings)
{
    uint32_t word;
    return beacon_is_mapped(mappings) &&
           fd_pread_all(memory, &word, sizeof word, HINDCAST_BEACON_ + HINDCAST_LIFE_WORD_) &&
           word & FUTEX_TID_MASK;
}

static struct error *map_ours(int fd, uint32_t mode, struct beacon_page **out)
{
    struct beacon_page *page =
        ftruncate(fd, GUEST_PAGE)
            ? MAP_FAILED
            : mmap(NULL, GUEST_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return error_errno("cannot share memory with the process");
    hold_until_death(&page->life);
    page->mode = mode;
    *out = page;
    return NULL;
}

static struct error *map_theirs(struct remote_calls *calls, uint64_t fd, bool replaces)
{
    TRY(REMOTE_CALL(calls, NULL, mmap, HINDCAST_BEACON_, GUEST_PAGE, PROT_READ | PROT_WRITE,
                    MAP_SHARED | (replaces ? MAP_FIXED : MAP_FIXED_NOREPLACE), fd));
    return REMOTE_CALL(calls, NULL, madvise, HINDCAST_BEACON_, GUEST_PAGE, MADV_DONTFORK);
}

struct error *beacon_create(struct remote_calls *calls, int dir, struct mappings *mappings,
                            uint32_t mode, struct beacon_page **out)
{
    uint64_t theirs;
    SCOPED(close) int ours = -1;
    struct beacon_page *page = NULL;
    TRY(remote_memory_file(calls, dir, &theirs, &ours));
    struct error *err = map_ours(ours, mode, &page);
    if (!err)
        err = map_theirs(calls, theirs, beacon_is_mapped(mappings));
    error_free(REMOTE_CALL(calls, NULL, close, theirs));
    if (err)
        beacon_destroy(page);
    else
        *out = page;
    return err;
}

void beacon_destroy(struct beacon_page *page)
{
    if (!page)
        return;
    page->mode = 0;
    futex_wake_all(&page->mode);
    futex_wake_all(&page->served);
    pthread_mutex_unlock(&page->life);
    munmap(page, GUEST_PAGE);
}
