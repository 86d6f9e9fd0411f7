// Write protection for hot code on writable pages. Such code compares itself with its translation
// before each block, which is slow. On a guarded page it need not: the translator and the replay
// both see a page that cannot be written, until a write faults and opens it again.
#include "runtime/record/runtime.h"

enum {
    MOST_GUARDS = 2048, // each can split a mapping in three, and the kernel limits their number
    HISTORY_SLOTS = 8192,
    SAMPLE_EFFORT = 1 << 18, // some tens of microseconds
    SAMPLES_BEFORE_GUARD = 4,
    MOST_DOUBLINGS = 7, // by then, translating again costs little beside the wait
    GUARDED = PROT_READ | PROT_EXEC,
    UNGUARDED = GUARDED | PROT_WRITE,
};

struct guard {
    uint64_t page;
    bool open; // but the translator and the log do not know yet
};

// Pages that share a slot only misjudge the best moment.
struct history {
    uint16_t samples, openings;
};

bool guards_unsettled;
static struct guard guards[MOST_GUARDS]; // sorted
static size_t guard_count;
static struct history histories[HISTORY_SLOTS];

static struct history *history_of(uint64_t page)
{
    return &histories[page / GUEST_PAGE % HISTORY_SLOTS];
}

static size_t index_from(uint64_t page)
{
    size_t low = 0, high = guard_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (guards[middle].page < page)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void publish(struct thread *t, uint64_t page, int access)
{
    LOG_EFFECT(RECORD_PROTECT, page, GUEST_PAGE, access);
    CONTROL->word[0] = page;
    CONTROL->word[1] = access;
    if (!ending)
        ask_or_end(t, REQUEST_PROTECTED);
}

// Each change costs a new translation of the page, so each opening doubles the wait for the next.
static bool guard_if_hot(struct thread *t, uint64_t page)
{
    struct history *history = history_of(page);
    if (++history->samples < SAMPLES_BEFORE_GUARD << history->openings)
        return false;
    history->samples = 0;
    if (guard_count == MOST_GUARDS || SYS(mprotect, page, GUEST_PAGE, GUARDED))
        return false;
    size_t index = index_from(page);
    for (size_t i = guard_count++; i > index; i--)
        guards[i] = guards[i - 1];
    guards[index] = (struct guard){page, false};
    log_interrupt(t);
    publish(t, page, GUARDED);
    return true;
}

void exit_sample(struct thread *t, const struct exit_record *record)
{
    hot.effort = SAMPLE_EFFORT / 2 + random_below(SAMPLE_EFFORT);
    if (guard_if_hot(t, (uint64_t)record->operand[0].displacement))
        thread_continue(t);
    else
        go_on_at(exit_link(record));
}

// A whole run of pages at once, since that never needs one more mapping.
static void open_run(size_t first)
{
    while (first && guards[first - 1].page + GUEST_PAGE == guards[first].page)
        first--;
    size_t last = first;
    guards[first].open = true;
    while (last + 1 < guard_count && guards[last].page + GUEST_PAGE == guards[last + 1].page)
        guards[++last].open = true;
    SYS(mprotect, guards[first].page, (last - first + 1) * GUEST_PAGE, UNGUARDED);
}

bool guards_open(uint64_t start, uint64_t end)
{
    bool any = false;
    for (size_t i = index_from(page_down(start)); i < guard_count && guards[i].page < end; i++) {
        if (guards[i].open)
            continue;
        if (SYS(mprotect, guards[i].page, GUEST_PAGE, UNGUARDED))
            open_run(i);
        guards[i].open = guards_unsettled = any = true;
    }
    return any;
}

void guards_settle(struct thread *t)
{
    size_t kept = 0;
    guards_unsettled = false;
    log_interrupt(t);
    for (size_t i = 0; i < guard_count; i++) {
        if (!guards[i].open) {
            guards[kept++] = guards[i];
            continue;
        }
        struct history *history = history_of(guards[i].page);
        if (history->openings < MOST_DOUBLINGS)
            history->openings++;
        publish(t, guards[i].page, UNGUARDED);
    }
    guard_count = kept;
}

void guards_remove(struct thread *t, uint64_t start, uint64_t end)
{
    guards_open(start, end);
    if (guards_unsettled)
        guards_settle(t);
}
