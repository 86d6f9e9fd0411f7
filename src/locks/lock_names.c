#include "locks/lock_names.h"

#include <inttypes.h>
#include <string.h>

#include "base/strings.h"

static char *with_offset(const char *name, uint64_t offset)
{
    return offset ? xasprintf("%s+0x%" PRIx64, name, offset) : xstrdup(name);
}

// Returns how many of `frames` it filled, the locking code left out. `entry` becomes the outermost
// function of that code, if there is one.
static size_t name_kernel_stack(struct lock_names *names, uint64_t hash,
                                struct frame frames[KERNEL_FRAME_LIMIT], const char **entry)
{
    struct kernel_stack stack;
    if (!hash || !tracer_kernel_stack(names->tracer, hash, &stack))
        return 0;
    size_t count = 0;
    bool in_caller = false;
    for (size_t i = 0; i < KERNEL_FRAME_LIMIT && stack.frames[i]; i++) {
        struct frame *frame = &frames[count++];
        *frame =
            (struct frame){.address = stack.frames[i], .has_address = true, .trust = TRUST_CFI};
        struct kernel_name name;
        if (!kernel_names_function(names->kernel, frame->address - 1, &name))
            continue;
        frame->function = name.name;
        frame->module = name.module;
        frame->offset = name.offset + 1;
        frame->has_offset = true;
        in_caller |= !kernel_name_is_tracing(name.name) && !kernel_name_is_locking(name.name);
        if (!in_caller) {
            count = 0;
            *entry = name.name;
        }
    }
    return count;
}

// A few locks are only ever taken through a function of their own.
static const char *name_by_caller(struct lock_names *names, const struct ledger_entry *waiter)
{
    static const struct {
        enum lock_kind kind;
        const char *function, *lock;
    } known[] = {
        {LOCK_SPINLOCK, "raw_spin_rq_lock_nested", "rq.lock"},
        {LOCK_SPINLOCK, "__*task_rq_lock", "rq.lock"},
        {LOCK_SPINLOCK, "__wake_up", "wait_queue_head.lock"},
        {LOCK_SPINLOCK, "__wake_up_common_lock", "wait_queue_head.lock"},
        {LOCK_SPINLOCK, "__wake_up_sync_key", "wait_queue_head.lock"},
        {LOCK_SPINLOCK, "prepare_to_wait*", "wait_queue_head.lock"},
        {LOCK_SPINLOCK, "add_wait_queue", "wait_queue_head.lock"},
        {LOCK_SPINLOCK, "remove_wait_queue", "wait_queue_head.lock"},
        {LOCK_SPINLOCK, "rmqueue_bulk", "zone.lock"},
        {LOCK_SPINLOCK, "free_pcppages_bulk", "zone.lock"},
        {LOCK_SPINLOCK, "futex_q_lock", "futex_hash_bucket.lock"},
        {LOCK_SPINLOCK, "futex_wake", "futex_hash_bucket.lock"},
        {LOCK_SPINLOCK, "futex_wait_setup", "futex_hash_bucket.lock"},
        {LOCK_SPINLOCK, "*pte_offset_map_lock", "page.ptl"},
        {LOCK_SPINLOCK, "folio_lruvec_lock*", "lruvec.lru_lock"},
        {LOCK_SPINLOCK, "lockref_*", "lockref.lock"},
        {LOCK_MUTEX, "*pipe_read", "pipe_inode_info.mutex"},
        {LOCK_MUTEX, "*pipe_write", "pipe_inode_info.mutex"},
        {LOCK_MUTEX, "*fdget_pos", "file.f_pos_lock"},
    };
    struct frame frames[KERNEL_FRAME_LIMIT];
    const char *entry = "";
    if (!name_kernel_stack(names, waiter->key.site.kernel_stack, frames, &entry) ||
        !frames[0].function)
        return NULL;
    // A spinlock inside the code of a sleeping lock guards that lock's list of waiters.
    if (waiter->key.lock.kind == LOCK_SPINLOCK && strstr(entry, "mutex"))
        return "mutex.wait_lock";
    if (waiter->key.lock.kind == LOCK_SPINLOCK &&
        (string_starts(entry, "down_read") || string_starts(entry, "down_write") ||
         string_starts(entry, "up_")))
        return "rw_semaphore.wait_lock";
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].kind == waiter->key.lock.kind &&
            wildcard_match(known[i].function, frames[0].function, false))
            return known[i].lock;
    return NULL;
}

bool lock_names_tells(struct lock_names *names, const struct ledger_entry *waiter)
{
    return waiter->owner || name_by_caller(names, waiter);
}

static char *name_kernel_lock(struct lock_names *names, const struct ledger_entry *waiter)
{
    static const char *const owners[] = {
        [OWNER_MMAP] = "mmap_lock",
        [OWNER_PAGE_TABLE] = "mm_struct.page_table_lock",
        [OWNER_FILES] = "files_struct.file_lock",
        [OWNER_SIGNALS] = "sighand_struct.siglock",
        [OWNER_INODE_RWSEM] = "inode.i_rwsem",
        [OWNER_INODE_LOCK] = "inode.i_lock",
        [OWNER_FILE_MAPPINGS] = "address_space.i_mmap_rwsem",
        [OWNER_PAGE_CACHE] = "address_space.i_pages",
    };
    if (waiter->owner)
        return xstrdup(owners[waiter->owner]);
    struct kernel_name variable;
    if (kernel_names_variable(names->kernel, waiter->key.lock.address, &variable))
        return with_offset(variable.name, variable.offset);
    const char *name = name_by_caller(names, waiter);
    return name ? xstrdup(name) : NULL;
}

char *lock_names_lock(struct lock_names *names, const struct ledger_entry *waiter)
{
    const struct lock_key *lock = &waiter->key.lock;
    if (!lock_is_user(lock->kind))
        return name_kernel_lock(names, waiter);
    struct image *image = user_stacks_image(names->user_stacks, waiter->key.site.user_stack);
    struct symbol symbol;
    if (!image || !symbols_covering(image_symbols(image), lock->address, &symbol) ||
        symbol.is_function)
        return NULL;
    return with_offset(symbol.name, lock->address - symbol.address);
}

struct stack lock_names_stack(struct lock_names *names, const struct site *site,
                              struct arena *arena)
{
    struct frame kernel[KERNEL_FRAME_LIMIT];
    const char *entry;
    size_t count = name_kernel_stack(names, site->kernel_stack, kernel, &entry);
    struct stack user = user_stacks_frames(names->user_stacks, site->user_stack);
    if (!count)
        return user;
    struct frame *frames = arena_alloc(arena, count + user.count, sizeof *frames);
    memcpy(frames, kernel, count * sizeof *frames);
    for (size_t i = 0; i < user.count; i++)
        frames[count++] = user.frames[i];
    return (struct stack){.frames = frames, .count = count};
}
