#include <inttypes.h>

#include "base/strings.h"
#include "report/locks.h"

enum {
    DETAILED_LOCKS = 3,
    SHOWN_PARTIES = 3,
    SHOWN_FRAMES = 8,
    LEAST_PERCENT = 2, // lighter locks and stacks get no detail
    BAR_WIDTH = 30,
};

static double percent(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

static const char *space_of(const struct contended_lock *lock)
{
    return lock_is_user(lock->kind) ? "user" : "kernel";
}

static const char *innermost_function(const struct lock_party *party)
{
    return party->stack.count ? party->stack.frames[0].function : NULL;
}

static void print_name(struct text *text, const struct contended_lock *lock)
{
    if (lock->name)
        text_styled(text, TEXT_STRONG, "%s", lock->name);
    else
        text_styled(text, TEXT_STRONG, "0x%" PRIx64, lock->address);
}

static size_t count_kernel_frames(const struct stack *stack)
{
    size_t count = 0;
    while (count < stack->count && (int64_t)stack->frames[count].address < 0)
        count++;
    return count;
}

// The program's function that led into the kernel, past the C library's wrapper.
static const char *calling_function(const struct lock_party *party)
{
    size_t kernel = count_kernel_frames(&party->stack);
    for (size_t i = kernel; kernel && i < party->stack.count; i++) {
        const struct frame *frame = &party->stack.frames[i];
        if (!frame->module || !string_starts(frame->module, "libc.so"))
            return frame->function;
    }
    return NULL;
}

// The heaviest holder whose function, over all its stacks, has most of the hold time; or NULL.
static const struct lock_party *main_holder(const struct contended_lock *lock,
                                            const char *(*function_of)(const struct lock_party *))
{
    uint64_t passed = 0;
    vec_each (holder, &lock->holders) {
        const char *function = function_of(holder), *other_function;
        uint64_t ns = 0;
        vec_each (other, &lock->holders)
            if (function && (other_function = function_of(other)) &&
                string_equal(function, other_function))
                ns += other->times.ns;
        if (ns > lock->holds.ns / 2)
            return holder;
        if ((passed += holder->times.ns) > lock->holds.ns / 2)
            break;
    }
    return NULL;
}

static void print_verdict(struct text *text, const struct contention *contention)
{
    const struct contended_lock *worst = contention->locks.items;
    text_print(text, "In %s, threads lost %s waiting for %s lock%s.\n",
               text_duration(contention->duration_ns).string,
               text_duration(contention->wait_ns).string, text_count(contention->lock_count).string,
               plural(contention->lock_count));
    text_print(text, "%.0f%% of that went to the %s %s ",
               percent(worst->waits.ns, contention->wait_ns), space_of(worst),
               lock_kind_name(worst->kind));
    print_name(text, worst);
    const struct lock_party *holder = main_holder(worst, innermost_function);
    const struct lock_party *caller = main_holder(worst, calling_function);
    if (holder) {
        text_print(text, ", %s held by ", holder->role == ROLE_ACQUIRED ? "probably" : "mostly");
        text_styled(text, TEXT_STRONG, "%s", innermost_function(holder));
    }
    if (holder && caller) {
        text_print(text, " on behalf of ");
        text_styled(text, TEXT_STRONG, "%s", calling_function(caller));
    }
    text_print(text, ".\n");
}

static void print_table(struct text *text, const struct contention *contention)
{
    text_styled(text, TEXT_FAINT, "\n%3s %9s %9s %9s %9s %5s %9s  %-15s  %s\n", "", "WAITED",
                "WAITS", "AVERAGE", "LONGEST", "SPIN", "HELD", "KIND", "LOCK");
    vec_each (lock, &contention->locks) {
        const struct lock_times *waits = &lock->waits;
        SCOPED(free) char *kind = xasprintf("%s %s", space_of(lock), lock_kind_name(lock->kind));
        text_print(text, "%3td %9s %9s %9s %9s %4.0f%% %9s  %-15s  ",
                   lock - contention->locks.items + 1, text_duration(waits->ns).string,
                   text_count(waits->count).string,
                   text_duration(waits->ns / MAX(waits->count, 1)).string,
                   text_duration(waits->max_ns).string, percent(waits->spin_ns, waits->ns),
                   lock->holds.ns ? text_duration(lock->holds.ns).string : "-", kind);
        print_name(text, lock);
        if (!lock->name && innermost_function(lock->waiters.items))
            text_print(text, " in %s", innermost_function(lock->waiters.items));
        if (lock->pid)
            text_styled(text, TEXT_FAINT, " (%s %" PRIu32 ")",
                        lock->process ? lock->process : "process", lock->pid);
        text_print(text, "\n");
    }
    size_t more = contention->lock_count - contention->locks.count;
    if (more)
        text_styled(text, TEXT_FAINT, "    and %s more: see --top\n", text_count(more).string);
}

static void print_histogram(struct text *text, const char *title, const struct lock_times *times)
{
    unsigned first = HISTOGRAM_BUCKETS, last = 0;
    int64_t most = 0;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        if (times->histogram[i] > 0) {
            first = MIN(first, i);
            last = i;
            most = MAX(most, times->histogram[i]);
        }
    }
    if (most)
        text_print(text, "   %s\n", title);
    for (unsigned i = first; i <= last; i++) {
        int64_t count = MAX(times->histogram[i], 0);
        int width = (int)((count * BAR_WIDTH + most - 1) / most);
        text_print(text, "     from %8s %9s%s%.*s\n", text_duration(i ? 1ull << i : 0).string,
                   text_count(count).string, width ? " " : "", width,
                   "##############################");
    }
}

static void print_party(struct text *text, const struct lock_party *party, uint64_t whole, bool all)
{
    static const char *const verbs[] = {
        [ROLE_WAITS] = "Waited",
        [ROLE_WAITS_TO_READ] = "Waited to read",
        [ROLE_WAITS_TO_WRITE] = "Waited to write",
        [ROLE_RELEASES] = "Held",
        [ROLE_ACQUIRED] = "Probably held",
    };
    const struct lock_times *times = &party->times;
    text_print(
        text, "   %s for %s (%.0f%%), %s time%s, at most %s\n",
        verbs[party->role == ROLE_ACQUIRED && !party->stack.count ? ROLE_RELEASES : party->role],
        text_duration(times->ns).string, percent(times->ns, whole), text_count(times->count).string,
        plural(times->count), text_duration(times->max_ns).string);
    size_t count = party->stack.count;
    if (!count)
        text_styled(text, TEXT_FAINT, "     (%s)\n",
                    party->role == ROLE_ACQUIRED ? "the holder was not seen"
                                                 : "the stack was lost");
    // A kernel stack is cut in its middle, to keep the program's own frames in view.
    size_t user = count_kernel_frames(&party->stack);
    size_t room = all ? count : user && user < count ? SHOWN_FRAMES / 2 : SHOWN_FRAMES;
    for (size_t i = 0; i < count; i++) {
        size_t place = i < user ? i : i - user;
        if (place < room) {
            text_print(text, "     ");
            text_frame(text, &party->stack.frames[i]);
            text_print(text, "\n");
        } else if (place == room) {
            text_styled(text, TEXT_FAINT, "     ...\n");
        }
    }
}

static void print_parties(struct text *text, const party_vec *parties, uint64_t whole, bool all)
{
    size_t shown = 0;
    for (; shown < parties->count; shown++) {
        const struct lock_party *party = &parties->items[shown];
        if (!all && shown &&
            (shown == SHOWN_PARTIES || percent(party->times.ns, whole) < LEAST_PERCENT))
            break;
        print_party(text, party, whole, all);
    }
    if (shown < parties->count)
        text_styled(text, TEXT_FAINT, "   and from other stacks: see --all\n");
}

static void print_detail(struct text *text, const struct contention *contention, size_t index,
                         bool all)
{
    const struct contended_lock *lock = &contention->locks.items[index];
    text_print(text, "\n%zu. ", index + 1);
    print_name(text, lock);
    text_print(text, ", %s %s", space_of(lock), lock_kind_name(lock->kind));
    if (lock->name)
        text_print(text, " at 0x%" PRIx64, lock->address);
    text_print(text, "\n");
    if (lock->waits.unfinished)
        text_print(text, "   %s thread%s still waiting at the end\n",
                   text_count(lock->waits.unfinished).string, plural(lock->waits.unfinished));
    if (!lock->holders.count)
        text_print(text, "   Its holder was not seen\n");
    print_parties(text, &lock->holders, lock->holds.ns, all);
    if ((lock->kind == LOCK_SPINLOCK || lock->kind == LOCK_RWLOCK) &&
        (!lock->holders.count || !lock->holders.items[0].stack.count))
        text_styled(text, TEXT_FAINT, "   --spin-holders shows more of its holders\n");
    print_parties(text, &lock->waiters, lock->waits.ns, all);
    if (all || !contention->by_hold_time)
        print_histogram(text, "Wait times", &lock->waits);
    if (all || contention->by_hold_time)
        print_histogram(text, "Hold times", &lock->holds);
}

void locks_text(struct text *text, const struct contention *contention, bool all)
{
    if (contention->locks.count) {
        print_verdict(text, contention);
        print_table(text, contention);
    } else {
        text_print(text, "In %s, no contention was seen.\n",
                   text_duration(contention->duration_ns).string);
        text_styled(
            text, TEXT_FAINT,
            "A wait that began earlier does not show: for a hang, try `hindcast why PID`.\n"
            "Nor do the locks of musl, or those that Go, Rust, Java and Python make themselves.\n");
    }
    for (size_t i = 0; i < contention->locks.count; i++) {
        double share = percent(contention->locks.items[i].waits.ns, contention->wait_ns);
        if (all || !i || (i < DETAILED_LOCKS && share >= LEAST_PERCENT))
            print_detail(text, contention, i, all);
    }
    bool lost = contention->lost_events || contention->lost_stacks;
    text_styled(text, lost ? TEXT_ALARM : TEXT_FAINT, "\nLost: %s event%s, %s stack%s.\n",
                text_count(contention->lost_events).string, plural(contention->lost_events),
                text_count(contention->lost_stacks).string, plural(contention->lost_stacks));
    vec_each (note, &contention->notes)
        text_styled(text, TEXT_FAINT, "Note: %s\n", *note);
}
