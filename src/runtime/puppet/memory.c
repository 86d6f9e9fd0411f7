// The guest's address space. All of it is readable and writable and none is executable: faults are
// replayed by position, and only translations run.
#include "runtime/puppet/puppet.h"

enum {
    ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE,
    ALL_ACCESS = PROT_READ | PROT_WRITE,
};

static void check_range(uint64_t start, uint64_t size)
{
    if (start + size < start ||
        (start < (uint64_t)home + HOME_SIZE && start + size > (uint64_t)home))
        diverge(DIVERGED_RECORD, 0, 0);
}

static void prepare_change(uint64_t start, uint64_t size)
{
    check_range(start, size);
    note_progress();
    if (!SHARED->restoring && !announce_change(start, size))
        SYS(exit_group, 1);
}

static void map_zeroes(uint64_t start, uint64_t size)
{
    long result = SYS(mmap, start, size, ALL_ACCESS, ANONYMOUS, -1);
    if (sys_failed(result))
        diverge(DIVERGED_MEMORY, start, -result);
}

static void map(const struct record *record)
{
    uint64_t start = record->field[0], size = record->field[1], file = record->field[3];
    prepare_change(start, size);
    uint64_t offset = 0, stored = 0;
    if (file && !(record->field[2] & MAP_FLAG_VOLATILE)) {
        memcpy(CONTROL->word, (uint64_t[]){file, record->field[4], size}, 3 * sizeof size);
        request(REQUEST_FILE);
        offset = CONTROL->word[0];
        stored = CONTROL->word[1];
    }
    if (stored < size)
        map_zeroes(start + stored, size - stored);
    int access = SHARED->reports_touches ? PROT_NONE : ALL_ACCESS;
    long result = stored ? SYS(mmap, start, stored, access, ANONYMOUS & ~MAP_ANONYMOUS,
                               PUPPET_FILES_FD, offset)
                         : 0;
    if (sys_failed(result))
        diverge(DIVERGED_MEMORY, start, -result);
}

// The range may be several mappings here, and mremap moves one at a time.
static void move(uint64_t from, uint64_t to, uint64_t size)
{
    long result = SYS(mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to);
    if (!sys_failed(result))
        return;
    if (size <= GUEST_PAGE)
        diverge(DIVERGED_MEMORY, from, -result);
    uint64_t half = page_down(size / 2);
    move(from, to, half);
    move(from + half, to + half, size - half);
}

static void remap(const struct record *record)
{
    uint64_t from = record->field[0], old_size = record->field[1];
    uint64_t to = record->field[2], size = record->field[3], kept = MIN(size, old_size);
    prepare_change(from, old_size);
    prepare_change(to, size);
    if (old_size > kept)
        SYS(munmap, from + kept, old_size - kept);
    if (to != from)
        move(from, to, kept);
    if (size > kept)
        map_zeroes(to + kept, size - kept);
    if (record->field[4])
        map_zeroes(from, old_size);
}

void apply_to_memory(const struct record *record)
{
    uint64_t start = record->field[0], size = record->field[1];
    switch (record->kind) {
    case RECORD_WRITE:
        check_range(start, record->size);
        if (record->field[1] == WRITE_BY_FORCE)
            prepare_change(start, record->size);
        memcpy((void *)start, record->data, record->size);
        break;
    case RECORD_MAP:
        map(record);
        break;
    case RECORD_REMAP:
        remap(record);
        break;
    default:
        prepare_change(start, size);
        if (record->kind == RECORD_UNMAP)
            SYS(munmap, start, size);
        else if (record->kind == RECORD_DISCARD)
            SYS(madvise, start, size, MADV_DONTNEED);
    }
}

void apply_protections(void)
{
    for (uint32_t i = 0; i < SHARED->protection_count; i++) {
        const struct protection *range = &SHARED->protections[i];
        long result = SYS(mprotect, range->start, range->end - range->start,
                          range->open ? ALL_ACCESS : PROT_NONE);
        if (result) {
            SHARED->protection_count = 0;
            diverge(DIVERGED_MEMORY, range->start, -result);
        }
    }
    SHARED->protection_count = 0;
}
