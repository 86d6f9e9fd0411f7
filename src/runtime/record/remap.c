// mremap refuses a range that spans several of the kernel's mappings. While a ring's userfaultfd
// watches one, the kernel does not join it with memory that the program maps beside it, as it
// otherwise would. Such a range is moved and grown piece by piece instead.
#include "runtime/record/runtime.h"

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
