// mremap refuses a range that spans several of the kernel's mappings. While a ring's userfaultfd
// watches one, the kernel does not join it with unwatched memory beside it, as it otherwise would;
// and once both have pages, it never does. So new memory is watched before it is used, and a range
// that is in pieces all the same is moved and grown piece by piece.
#include "runtime/record/runtime.h"

enum {
    END_CHECK_NS = 200000,
    MOST_END_CHECKS = 5000,
};

static uint64_t telltale; // three pages, of which the first is watched

void watch_new_memory(struct thread *t, uint64_t start, uint64_t size)
{
    if (!SHARED->has_userfault || ending)
        return;
    CONTROL->word[0] = start;
    CONTROL->word[1] = start + size;
    ask_or_end(t, REQUEST_WATCH);
}

void watch_prepare(void)
{
    if (SHARED->has_userfault && (telltale = (uint64_t)own_lasting_memory((size_t)3 * GUEST_PAGE)))
        watch_new_memory(NULL, telltale, GUEST_PAGE);
}

// A recorder that is killed lets go of its mutex some milliseconds before its userfaultfd. Two of
// the telltale's pages can never grow, but the error says whether they are still apart.
void watch_await_end(void)
{
    atomic_uint never = 0;
    for (unsigned i = 0; telltale && i < MOST_END_CHECKS; i++) {
        if (SYS(mremap, telltale, 2L * GUEST_PAGE, 3L * GUEST_PAGE, 0) != -EFAULT)
            return;
        futex_sleep(&never, 0, END_CHECK_NS);
    }
}

static bool is_mapped(uint64_t start, uint64_t size)
{
    return !SYS(msync, start, size, MS_ASYNC);
}

// Since Linux 6.17 a call may move the first pieces before it fails, which leaves a hole.
static long move_pieces(uint64_t from, uint64_t to, uint64_t size, uint64_t flags)
{
    long result = SYS(mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to);
    if (result != -EFAULT)
        return result;
    if (size == GUEST_PAGE)
        return is_mapped(from, size) ? result : (long)to;
    uint64_t half = page_down(size / 2);
    if (sys_failed(result = move_pieces(from, to, half, flags)))
        return result;
    if (sys_failed(result = move_pieces(from + half, to + half, size - half, flags)))
        move_pieces(to, from, half, 0);
    return result;
}

// The last page grows as it moves, so that the new ones get its protection.
static long move_and_grow(uint64_t from, uint64_t kept, uint64_t to, uint64_t size, uint64_t flags)
{
    uint64_t last = kept - GUEST_PAGE;
    long result = move_pieces(from, to, last, flags);
    if (sys_failed(result))
        return result;
    result = SYS(mremap, from + last, GUEST_PAGE, size - last,
                 MREMAP_MAYMOVE | MREMAP_FIXED | flags, to + last);
    if (sys_failed(result))
        move_pieces(to, from, last, 0);
    return sys_failed(result) ? result : (long)to;
}

long remap_watched(struct thread *t, const struct call *call)
{
    uint64_t from = call->args[0], old_size = page_up(call->args[1]), size = page_up(call->args[2]);
    uint64_t flags = call->args[3], to = call->args[4], kept = MIN(old_size, size);
    bool may_be_pieces = kept > GUEST_PAGE && is_mapped(from, kept);
    long result = safe_syscall(&t->attention, call);
    if (result != -EFAULT || !may_be_pieces)
        return result;
    if (!(flags & (MREMAP_FIXED | MREMAP_DONTUNMAP))) {
        uint64_t last = kept - GUEST_PAGE;
        long grown = SYS(mremap, from + last, GUEST_PAGE, size - last, 0);
        if (!sys_failed(grown) || !(flags & MREMAP_MAYMOVE))
            return sys_failed(grown) ? grown : (long)from;
    }
    if (!(flags & MREMAP_FIXED))
        to = SYS(mmap, 0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (sys_failed((long)to))
        return (long)to;
    result = move_and_grow(from, kept, to, size, flags & MREMAP_DONTUNMAP);
    if (sys_failed(result) && !(flags & MREMAP_FIXED))
        SYS(munmap, to, size);
    else if (!sys_failed(result) && old_size > kept)
        SYS(munmap, from + kept, old_size - kept);
    return result;
}
