// Calls that change the address space.
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "runtime/record/calls.h"

enum {
    MAP_MAY_VANISH = 8, // MAP_DROPPABLE
    ZERO_DEVICE = 1 << 8 | 5,
    MOST_GROWTH = 64 << 20, // of a mapping that grows down
};

static uint64_t known_break;
static bool read_implies_execute;

static unsigned access_given(uint64_t asked)
{
    return (asked & MAP_FLAG_ACCESS) | (read_implies_execute && asked & PROT_READ ? PROT_EXEC : 0);
}

static bool overlaps(uint64_t start, uint64_t size, uint64_t other, uint64_t other_size)
{
    return start < other + other_size && other < start + size;
}

bool prepare_change(struct thread *t, uint64_t start, uint64_t size)
{
    guards_remove(t, start, start + size);
    if (overlaps(start, size, SHARED->vdso.start, SHARED->vdso.end - SHARED->vdso.start))
        SHARED->vdso_clock_gettime = 0; // valgrind, for one, unmaps it
    if (overlaps(start, size, (uint64_t)home, HOME_SIZE) ||
        overlaps(start, size, SHARED->thread_blocks, (uint64_t)slots_used * THREAD_BLOCK_SIZE))
        end_recording(t, END_HOME_TAKEN, start);
    else if (!volatile_has_room())
        end_recording(t, END_NO_MEMORY, 0);
    else if (!announce_change(start, size))
        end_recording(t, END_RECORDER_GONE, 0);
    return !ending;
}

// Makes a call that never blocks. False if it failed or has not happened.
static bool perform(struct thread *t, const struct call *call, long *result)
{
    *result = call->number == SYS_mremap && SHARED->has_userfault
                  ? remap_watched(t, call)
                  : safe_syscall(&t->attention, call);
    if (*result != INTERRUPTED)
        call_finish(t, call, *result);
    return !sys_failed(*result);
}

void cover(struct thread *t, uint64_t start, uint64_t size, unsigned flags, uint64_t file,
           uint64_t offset)
{
    LOG_EFFECT(RECORD_MAP, start, size, flags | MAP_FLAG_VOLATILE, file, offset);
    if (!volatile_cover(start, start + size, (int)(flags & MAP_FLAG_ACCESS)))
        end_recording(t, END_NO_MEMORY, 0);
}

static void log_file_mapping(struct thread *t, uint64_t start, uint64_t size, unsigned flags,
                             uint64_t fd, uint64_t offset)
{
    memcpy(CONTROL->word, (uint64_t[]){start, size, fd, offset, flags}, 5 * sizeof(uint64_t));
    if (!ask_or_end(t, REQUEST_MAPPED))
        return;
    uint64_t file = CONTROL->word[0], answer = CONTROL->word[1];
    if (answer == MAPPED_VOLATILE) {
        cover(t, start, size, flags, file, offset);
        return;
    }
    LOG_EFFECT(RECORD_MAP, start, size, flags, file, offset);
    if (answer == MAPPED_UNREAD)
        log_memory(start, size, WRITE_OF_IMAGE);
    else if (answer == MAPPED_QUIET)
        quiet_file_add((int)fd, start, size);
}

// A replay has the mapping at the size that it may grow to.
static uint64_t free_room_below(uint64_t address)
{
    uint64_t size = MOST_GROWTH;
    for (; size >= GUEST_PAGE; size /= 2)
        if (!sys_failed(SYS(mmap, address - size, size, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1)))
            return SYS(munmap, address - size, size) ? 0 : size;
    return 0;
}

static bool is_zero_device(uint64_t fd)
{
    struct stat status;
    return !SYS(fstat, fd, &status) && S_ISCHR(status.st_mode) && status.st_rdev == ZERO_DEVICE;
}

static void record_mmap(struct thread *t, const struct call *call)
{
    const uint64_t *args = call->args;
    uint64_t size = page_up(args[1]);
    long start;
    if ((args[3] & MAP_TYPE) == MAP_MAY_VANISH) { // as on a kernel before 6.11
        call_finish(t, call, -EINVAL);
        return;
    }
    if ((args[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE) && !prepare_change(t, args[0], size)) ||
        !perform(t, call, &start))
        return;
    volatile_forget(start, start + size);
    unsigned flags = access_given(args[2]) | (args[3] & MAP_SHARED ? MAP_FLAG_SHARED : 0);
    if (!(args[3] & MAP_ANONYMOUS) && !is_zero_device(args[4])) {
        log_file_mapping(t, start, size, flags, args[4], args[5]);
    } else if (flags & MAP_FLAG_SHARED) {
        cover(t, start, size, flags, 0, 0);
    } else {
        uint64_t room = args[3] & MAP_GROWSDOWN ? free_room_below(start) : 0;
        LOG_EFFECT(RECORD_MAP, start - room, size + room, flags);
        if (args[3] & MAP_ANONYMOUS)
            watch_new_memory(t, start, size);
    }
}

static void record_munmap(struct thread *t, const struct call *call)
{
    uint64_t start = call->args[0], size = page_up(call->args[1]);
    long result;
    if (!prepare_change(t, start, size) || !perform(t, call, &result))
        return;
    volatile_forget(start, start + size);
    quiet_files_unmapped(start, size);
    LOG_EFFECT(RECORD_UNMAP, start, size);
}

static uint64_t size_before_hole(uint64_t start, uint64_t size)
{
    uint64_t mapped = 0;
    while (size - mapped > GUEST_PAGE) {
        uint64_t middle = page_down(mapped + (size - mapped) / 2);
        *(SYS(msync, start, middle, MS_ASYNC) ? &size : &mapped) = middle;
    }
    return SYS(msync, start, size, MS_ASYNC) ? mapped : 0; // without a hole, nothing has changed
}

static void record_mprotect(struct thread *t, const struct call *call)
{
    uint64_t start = call->args[0], size = page_up(call->args[1]), access = call->args[2];
    uint64_t below = access & PROT_GROWSDOWN ? MIN(start, MOST_GROWTH) : 0;
    long result;
    if (!prepare_change(t, start - below, size + below))
        return;
    if (start % GUEST_PAGE == 0 && volatile_next(start, start + size))
        call_finish(t, call, result = volatile_protect(start, start + size, (int)access));
    else
        perform(t, call, &result);
    if (result)
        size = result == -ENOMEM ? size_before_hole(start, size) : 0;
    if (size)
        LOG_EFFECT(RECORD_PROTECT, start - below, size + below, access_given(access));
}

// A covered mapping comes back for the call, and starts afresh afterwards.
static void remap_volatile(struct thread *t, const struct call *call, unsigned flags)
{
    uint64_t old = call->args[0], old_size = page_up(call->args[1]), size = page_up(call->args[2]);
    uint64_t uncovered = MAX(old_size, GUEST_PAGE);
    long start;
    volatile_uncover(old, old + uncovered);
    bool done = perform(t, call, &start);
    if (start == INTERRUPTED)
        log_interrupt(t);
    if (!done || !old_size || call->args[3] & MREMAP_DONTUNMAP)
        cover(t, old, uncovered, flags, 0, 0);
    else
        LOG_EFFECT(RECORD_UNMAP, old, old_size);
    if (done) {
        volatile_forget(start, start + size);
        cover(t, start, size, flags, 0, 0);
    }
}

static void record_mremap(struct thread *t, const struct call *call)
{
    const uint64_t *args = call->args;
    uint64_t old = args[0], old_size = page_up(args[1]), size = page_up(args[2]);
    long start;
    if (!prepare_change(t, old, old_size) ||
        (args[3] & MREMAP_FIXED && !prepare_change(t, args[4], size)))
        return;
    const struct volatile_range *range = old % GUEST_PAGE ? NULL : volatile_at(old);
    if (range) {
        remap_volatile(t, call, range->access | MAP_FLAG_SHARED);
        return;
    }
    if (!perform(t, call, &start))
        return;
    volatile_forget(start, start + size);
    LOG_EFFECT(RECORD_REMAP, old, old_size, start, size, !!(args[3] & MREMAP_DONTUNMAP));
    // Only anonymous memory takes this advice, which does nothing to pages that were never used.
    if (size > old_size && SYS(madvise, start + old_size, GUEST_PAGE, MADV_FREE))
        log_memory(start + old_size, size - old_size, WRITE_OF_IMAGE);
}

static void record_brk(struct thread *t, const struct call *call)
{
    if (!known_break)
        known_break = SYS(brk, 0);
    uint64_t old = page_up(known_break), wanted = page_up(call->args[0]);
    long result;
    if (wanted && wanted < old)
        guards_remove(t, wanted, old);
    if ((wanted && wanted < old && !announce_change(wanted, old - wanted)) ||
        !perform(t, call, &result))
        return;
    uint64_t now = page_up(known_break = result);
    if (now > old)
        log_record(RECORD_MAP, FIELDS(old, now - old, access_given(PROT_READ | PROT_WRITE)),
                   "[heap]", 6);
    else if (now < old)
        LOG_EFFECT(RECORD_UNMAP, now, old - now);
}

// A replay has the main stack at the size that it may grow to.
static void record_limit(struct thread *t, const struct call *call)
{
    const uint64_t *args = call->args + (call->number == SYS_prlimit64), *word = CONTROL->word;
    uint64_t limit;
    bool of_stack = (int)args[0] == RLIMIT_STACK && !t->is_vfork_child && args[1] &&
                    guest_read(&limit, args[1], sizeof limit);
    if (call_record(t, call, rule_of_number(call->number)) || !of_stack)
        return;
    CONTROL->word[0] = limit;
    if (ask_or_end(t, REQUEST_STACK_LIMIT) && word[1])
        log_record(RECORD_MAP, FIELDS(word[0], word[1], word[2]), "[stack]", 7);
}

static void record_personality(struct thread *t, const struct call *call)
{
    uint32_t wanted = (uint32_t)call->args[0];
    long old = call_record(t, call, RULE(QUICK));
    if (old >= 0 && !t->is_vfork_child)
        read_implies_execute = (wanted == UINT32_MAX ? old : wanted) & READ_IMPLIES_EXEC;
}

static void record_shmat(struct thread *t, const struct call *call)
{
    struct shmid_ds segment = {0};
    SYS(shmctl, call->args[0], IPC_STAT, &segment);
    uint64_t size = page_up(segment.shm_segsz), options = call->args[2];
    long start;
    if ((call->args[1] && !prepare_change(t, call->args[1], size)) || !perform(t, call, &start))
        return;
    volatile_forget(start, start + size);
    cover(t, start, size,
          MAP_FLAG_SHARED | MAP_FLAG_READ | (options & SHM_RDONLY ? 0 : MAP_FLAG_WRITE) |
              (options & SHM_EXEC ? MAP_FLAG_EXECUTE : 0),
          0, 0);
}

static void record_shmdt(struct thread *t, const struct call *call)
{
    uint64_t start = call->args[0], end = start;
    const struct volatile_range *first = volatile_at(start), *range;
    while ((range = volatile_at(end)) && range->alias == first->alias &&
           (range == first || !range->starts_mapping))
        end = range->end;
    if (!prepare_change(t, start, end - start) ||
        call_record(t, call, RULE(QUICK)) != 0) // on the alias
        return;
    volatile_forget(start, end);
    SYS(munmap, start, end - start);
    LOG_EFFECT(RECORD_UNMAP, start, end - start);
}

bool record_memory_call(struct thread *t, struct call *call)
{
    switch (call->number) {
    case SYS_mmap:
        record_mmap(t, call);
        return true;
    case SYS_munmap:
        record_munmap(t, call);
        return true;
    case SYS_mprotect:
    case SYS_pkey_mprotect:
        record_mprotect(t, call);
        return true;
    case SYS_mremap:
        record_mremap(t, call);
        return true;
    case SYS_brk:
        record_brk(t, call);
        return true;
    case SYS_setrlimit:
    case SYS_prlimit64:
        record_limit(t, call);
        return true;
    case SYS_personality:
        record_personality(t, call);
        return true;
    case SYS_shmat:
        record_shmat(t, call);
        return true;
    case SYS_shmdt:
        record_shmdt(t, call);
        return true;
    default:
        return record_range_call(t, call);
    }
}
