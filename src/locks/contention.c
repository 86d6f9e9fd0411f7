#include "locks/contention.h"

#include <string.h>

#include "base/strings.h"
#include "locks/lock_names.h"

enum {
    IMAGES_ASKED = 4
};

typedef VEC(const struct ledger_entry *) entry_vec;

// The entries of one lock: its waiters, heaviest first, then its holders likewise.
struct group {
    const struct ledger_entry *const *entries;
    size_t count;
    uint64_t wait_count, wait_ns, rank_ns;
};

const char *lock_kind_name(enum lock_kind kind)
{
    static const char *const names[] = {
        [LOCK_USER_MUTEX] = "mutex",    [LOCK_USER_RWLOCK] = "rwlock",
        [LOCK_SPINLOCK] = "spinlock",   [LOCK_RWLOCK] = "rwlock",
        [LOCK_MUTEX] = "mutex",         [LOCK_RWSEM] = "rwsem",
        [LOCK_RT_MUTEX] = "rt-mutex",   [LOCK_PERCPU_RWSEM] = "percpu-rwsem",
        [LOCK_SEMAPHORE] = "semaphore",
    };
    return names[kind];
}

void contention_deinit(struct contention *contention)
{
    vec_each (lock, &contention->locks) {
        vec_deinit(&lock->waiters);
        vec_deinit(&lock->holders);
    }
    vec_deinit(&contention->locks);
    vec_deinit(&contention->notes);
    arena_deinit(&contention->arena);
}

static int compare_locks(const struct ledger_entry *a, const struct ledger_entry *b)
{
    return memcmp(&a->key.lock, &b->key.lock, sizeof a->key.lock);
}

static int compare_entries(const void *left, const void *right)
{
    const struct ledger_entry *a = *(void *const *)left, *b = *(void *const *)right;
    int order = compare_locks(a, b);
    if (!order)
        order = COMPARE(role_waits(b->key.site.role), role_waits(a->key.site.role));
    return order ? order : COMPARE(b->times.ns, a->times.ns);
}

static int compare_groups(const void *left, const void *right)
{
    const struct group *a = left, *b = right;
    return a->rank_ns != b->rank_ns ? COMPARE(b->rank_ns, a->rank_ns)
                                    : COMPARE(b->wait_ns, a->wait_ns);
}

static int compare_parties(const void *left, const void *right)
{
    const struct lock_party *a = left, *b = right;
    return COMPARE(b->times.ns, a->times.ns);
}

static bool has_stack(const struct ledger_entry *entry)
{
    return entry->key.site.kernel_stack || entry->key.site.user_stack;
}

static struct group group_at(const entry_vec *entries, size_t first, bool by_hold_time)
{
    struct group group = {.entries = entries->items + first};
    for (; first + group.count < entries->count; group.count++) {
        const struct ledger_entry *entry = group.entries[group.count];
        if (compare_locks(entry, group.entries[0]))
            break;
        bool waits = role_waits(entry->key.site.role);
        group.wait_count += waits ? entry->times.count : 0;
        group.wait_ns += waits ? entry->times.ns : 0;
        group.rank_ns += waits != by_hold_time ? entry->times.ns : 0;
    }
    return group;
}

// The waiter that says most about the lock. NULL if only a stack could show that it is a lock,
// and there is none. Without `names`, which is quicker, it is any that shows that.
static const struct ledger_entry *witness_of(const struct group *group, struct lock_names *names)
{
    const struct ledger_entry *best = NULL;
    for (size_t i = 0; i < group->count && role_waits(group->entries[i]->key.site.role); i++) {
        const struct ledger_entry *entry = group->entries[i];
        if (names && lock_names_tells(names, entry))
            return entry;
        if (!best && (has_stack(entry) || !lock_is_user(entry->key.lock.kind)))
            best = entry;
    }
    return best;
}

// Each stack of a user lock has the mappings of its own time and process, which are known to be
// right only where it runs. Where they differ on what lies at the address, no name is safe.
static char *name_of(const struct group *group, const struct ledger_entry *witness,
                     struct lock_names *names)
{
    const struct lock_key *lock = &witness->key.lock;
    if (!lock_is_user(lock->kind))
        return lock_names_lock(names, witness);
    bool one_runs_there = false;
    for (size_t i = 0; i < group->count && !one_runs_there; i++)
        one_runs_there = user_stacks_runs_in_module_at(
            names->user_stacks, group->entries[i]->key.site.user_stack, lock->address);
    DEFER(map_deinit) struct map asked = {0};
    SCOPED(free) char *name = NULL;
    for (size_t i = 0; i < group->count && asked.count < IMAGES_ASKED; i++) {
        uint32_t stack = group->entries[i]->key.site.user_stack;
        struct image *image = user_stacks_image(names->user_stacks, stack);
        if (!image ||
            one_runs_there !=
                user_stacks_runs_in_module_at(names->user_stacks, stack, lock->address) ||
            map_slot(&asked, (uintptr_t)image)->number++)
            continue;
        SCOPED(free) char *other = lock_names_lock(names, group->entries[i]);
        if (name && other && !string_equal(name, other))
            return NULL;
        if (!name)
            name = TAKE(other);
    }
    return TAKE(name);
}

static bool passes(const struct contention_filter *filter, struct lock_names *names,
                   const struct group *group, const struct ledger_entry *witness)
{
    if (!filter->locks.count)
        return true;
    SCOPED(free) char *name = name_of(group, witness, names);
    SCOPED(free) char *variable = name ? xasprintf("%.*s", (int)strcspn(name, "+"), name) : NULL;
    vec_each (pattern, &filter->locks) {
        uint64_t address;
        if (string_to_u64(*pattern, &address) ? address == witness->key.lock.address
                                              : name && (wildcard_match(*pattern, name, false) ||
                                                         wildcard_match(*pattern, variable, false)))
            return true;
    }
    return false;
}

// Stacks that differ only inside the locking code, which is not shown, become one.
static void add_party(party_vec *parties, struct map *seen, struct lock_party party)
{
    uint64_t hash = stack_hash(1, party.role);
    for (size_t i = 0; i < party.stack.count; i++)
        hash = stack_hash(hash, party.stack.frames[i].address);
    union map_value *place = map_slot(seen, hash);
    if (place->number) {
        lock_times_add(&parties->items[place->number - 1].times, &party.times);
    } else {
        vec_push(parties, party);
        place->number = parties->count;
    }
}

static void add_parties(const struct group *group, uint64_t limit, struct lock_names *names,
                        struct arena *arena, struct contended_lock *lock)
{
    DEFER(map_deinit) struct map seen = {0};
    for (size_t i = 0; i < group->count; i++) {
        const struct ledger_entry *entry = group->entries[i];
        bool waits = role_waits(entry->key.site.role);
        if (waits && entry->pid != lock->pid)
            lock->pid = 0;
        lock_times_add(waits ? &lock->waits : &lock->holds, &entry->times);
        party_vec *parties = waits ? &lock->waiters : &lock->holders;
        if (!limit || parties->count < limit)
            add_party(parties, &seen,
                      (struct lock_party){lock_names_stack(names, &entry->key.site, arena),
                                          entry->key.site.role, entry->times});
    }
    vec_sort(&lock->waiters, compare_parties);
    vec_sort(&lock->holders, compare_parties);
}

static void add_lock(const struct group *group, const struct contention_filter *filter,
                     struct lock_names *names, struct contention *out)
{
    const struct ledger_entry *witness = witness_of(group, names);
    SCOPED(free) char *name = name_of(group, witness, names);
    struct contended_lock lock = {
        .name = arena_strdup(&out->arena, name),
        .address = witness->key.lock.address,
        .kind = witness->key.lock.kind,
        .pid = witness->pid,
    };
    add_parties(group, filter->stacks, names, &out->arena, &lock);
    if (lock.pid)
        lock.process = arena_strdup(&out->arena, images_process_name(names->images, lock.pid));
    vec_push(&out->locks, lock);
}

void contention_rank(const struct ledger *ledger, const struct contention_filter *filter,
                     struct lock_names *names, struct contention *out)
{
    DEFER(vec_deinit) entry_vec entries = {0};
    map_each (slot, &ledger->entries)
        vec_push(&entries, slot->value.pointer);
    vec_sort(&entries, compare_entries);
    DEFER(vec_deinit) VEC(struct group) groups = {0};
    for (size_t first = 0; first < entries.count;) {
        struct group group = group_at(&entries, first, filter->by_hold_time);
        first += group.count;
        const struct ledger_entry *witness = witness_of(&group, filter->locks.count ? names : NULL);
        if (!witness)
            out->lost_events += group.wait_count;
        else if (passes(filter, names, &group, witness))
            out->wait_ns += vec_push(&groups, group)->wait_ns;
    }
    vec_sort(&groups, compare_groups);
    out->lock_count = groups.count;
    out->by_hold_time = filter->by_hold_time;
    vec_each (group, &groups)
        if (!filter->top || out->locks.count < filter->top)
            add_lock(group, filter, names, out);
}
