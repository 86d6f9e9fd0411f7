#include "kernel/view_recover.h"

#include <inttypes.h>
#include <math.h>

#include "base/map.h"
#include "base/strings.h"
#include "kernel/chains.h"
#include "kernel/frames.h"

enum {
    LARGEST_FUNCTION = 0x8000,
    LARGEST_STACK = 0x10000,
    ORPHAN_PENALTY = 64, // in frames
};

static const double PER_FRAME = 4;      // how much likelier a chain is for one more frame
static const double TAIL_IS_LIVE = 0.2; // one that enters the scheduler or an interrupt

// Where a record keeps the caller's frame pointer and the return address, in words from the one
// that a frame pointer points to.
struct layout {
    int fp, pc;
};

// ARM64 and Clang's ARM; GCC's ARM; and the older APCS frames.
static const struct layout layouts[] = {{0, 1}, {-1, 0}, {-3, -1}};

struct node {
    const struct trace32_word *pc;
    int length;     // in named frames, from its root
    bool is_orphan; // its root's caller has been overwritten
};

struct view {
    const struct trace32_word *words;
    size_t count;
    record_vec records;
    VEC(struct node) nodes;
    int longest;
};

static void view_deinit(struct view *view)
{
    vec_deinit(&view->records);
    vec_deinit(&view->nodes);
}

static int compare_to_word(const void *address, const void *word)
{
    return COMPARE(*(const uint64_t *)address, ((const struct trace32_word *)word)->address);
}

static const struct trace32_word *word_at(const struct view *view, uint64_t address)
{
    return bsearch(&address, view->words, view->count, sizeof *view->words, compare_to_word);
}

static bool is_near(const struct trace32_word *word, uint64_t address)
{
    return address - word->address + LARGEST_STACK < 2 * (uint64_t)LARGEST_STACK;
}

// TRACE32 names any value after the nearest symbol. A function pointer has no offset.
static bool is_named_return(const struct trace32_word *word)
{
    static const char *const data[] = {
        "*__bss_st*", "*init_task", "*init_stack", "*init_thread_union", "_end",   "*__per_cpu_*",
        "*runqueues", "*_ops",      "*_fops",      "*__func__*",         "*__key*"};
    if (!word->function || !word->offset || word->offset >= LARGEST_FUNCTION ||
        (word->size == 8 && word->value % 4) || is_near(word, word->value))
        return false;
    for (size_t i = 0; i < COUNT_OF(data); i++)
        if (wildcard_match(data[i], word->function, false))
            return false;
    return true;
}

// Such as an address in a module whose symbols were not loaded, a signed one, or that after a
// function's last call, which is where the next function begins.
static bool may_be_return(const struct trace32_word *word)
{
    bool in_kernel = word->size == 8 ? word->value >> 55 & 1 : word->value >> 31;
    return (!word->offset || word->offset >= LARGEST_FUNCTION) && in_kernel &&
           word->value % 4 == 0 && !is_near(word, word->value);
}

static uint64_t code_address(const struct trace32_word *word)
{
    if (word->size == 4 || word->value >> 48 == 0xffff)
        return word->value;
    // Unsigned addresses have all ones where the stack's own has; 39 bits is the narrowest.
    uint64_t high = word->address >> 39 == 0x1ffffff ? UINT64_MAX << 39 : UINT64_MAX << 48;
    return word->value | high;
}

static void find_records(struct view *view, struct layout layout)
{
    DEFER(map_deinit) struct map by_address = {0};
    bool has_names = false;
    for (size_t i = 0; i < view->count; i++)
        has_names |= is_named_return(&view->words[i]);
    for (const struct trace32_word *fp = view->words + view->count; fp-- > view->words;) {
        uint64_t address = fp->address - (uint64_t)layout.fp * fp->size;
        const struct trace32_word *pc = word_at(view, address + (uint64_t)layout.pc * fp->size);
        if (!pc || !(is_named_return(pc) || may_be_return(pc)))
            continue;
        bool counts =
            is_named_return(pc) || pc->is_cut || !has_names || pc->value != code_address(pc);
        const union map_value *parent = map_find(&by_address, fp->value);
        struct node node = {pc, .length = counts};
        if (parent) {
            node.length += view->nodes.items[parent->number].length;
            node.is_orphan = view->nodes.items[parent->number].is_orphan;
        } else {
            // The live chain begins at the top of the stack, or else goes on beyond the view.
            bool goes_on =
                fp->value > address && is_near(fp, fp->value) && !word_at(view, fp->value);
            node.is_orphan = !goes_on && view->longest > 2;
        }
        view->longest = MAX(view->longest, node.is_orphan ? 0 : node.length);
        vec_push(&view->nodes, node);
        vec_push(&view->records, {.address = fp->address,
                                  .pc = code_address(pc),
                                  .sp = fp->value,
                                  .parent = parent ? parent->number : NO_RECORD});
        map_slot(&by_address, address)->number = view->records.count - 1;
    }
}

// A saved frame pointer beside a function pointer is no record, unless calls were made from it.
static void cut_function_pointers(struct view *view)
{
    SCOPED(free) bool *has_callees = xcalloc(view->records.count + 1, sizeof *has_callees);
    for (size_t i = view->records.count; i-- > 0;) {
        struct record *record = &view->records.items[i];
        struct node *node = &view->nodes.items[i];
        if (!has_callees[i] && node->pc->function && !node->pc->offset) {
            record->parent = NO_RECORD;
            node->length = 0;
        } else if (record->parent != NO_RECORD) {
            has_callees[record->parent] = true;
        }
    }
}

// Where a web page ate the backslashes, only the end of a name is the function's.
static bool ran_earlier(const struct trace32_word *pc)
{
    const char *name = pc->function;
    if (function_schedules(name) || function_takes_interrupt(name))
        return true;
    return name && !pc->image &&
           (string_ends(name, "__schedule") || string_ends(name, "coreschedule") ||
            string_ends(name, "el1_irq") || string_ends(name, "el1h_64_irq"));
}

static void raise_weight(struct record *record, double weight)
{
    record->weight = MAX(record->weight, weight);
}

// With no code to decode, the longest chain is the best guess. Returns its length.
static int weigh(struct view *view, bool was_running)
{
    struct record *records = view->records.items;
    const struct node *nodes = view->nodes.items;
    SCOPED(free) size_t *cuts = xcalloc(view->records.count + 1, sizeof *cuts);
    int best = 0;
    for (size_t i = 0; i < view->records.count; i++) {
        size_t parent = records[i].parent;
        bool cut = parent != NO_RECORD &&
                   (cuts[parent] != parent ||
                    (was_running && ran_earlier(nodes[i].pc) && !ran_earlier(nodes[parent].pc)));
        cuts[i] = cut ? cuts[parent] : i;
        bool counts = parent == NO_RECORD || nodes[i].length > nodes[parent].length;
        if (!counts || nodes[i].length < 2)
            continue;
        best = MAX(best, nodes[i].length);
        int score = nodes[i].length - view->longest - (nodes[i].is_orphan ? ORPHAN_PENALTY : 0);
        double weight = pow(PER_FRAME, MIN(score, 0));
        raise_weight(&records[cuts[i]], weight);
        raise_weight(&records[i], cut ? weight * TAIL_IS_LIVE : weight);
    }
    return best;
}

static struct frame frame_of(const struct trace32_word *pc, enum frame_trust trust)
{
    bool named = is_named_return(pc);
    return (struct frame){.function = named ? pc->function : NULL,
                          .module = named ? pc->image : NULL,
                          .address = code_address(pc),
                          .offset = named ? pc->offset : 0,
                          .trust = trust,
                          .has_address = true,
                          .has_offset = named};
}

static void add_frames(size_t record, frame_vec *frames, void *context)
{
    const struct view *view = context;
    vec_push(frames, frame_of(view->nodes.items[record].pc, TRUST_FRAME_POINTER));
}

static enum stack_end end_of(size_t root, void *context)
{
    const struct view *view = context;
    uint64_t fp = view->records.items[root].sp;
    const struct trace32_word *next = word_at(view, fp);
    // The view ends inside the next record.
    if (next && next->size == 8 && next->value && !word_at(view, fp + 8))
        next = NULL;
    if (view->nodes.items[root].is_orphan)
        return STACK_END_LOST;
    return !next && is_near(view->words, fp) ? STACK_END_NO_MEMORY : STACK_END_COMPLETE;
}

static struct stack scan(const struct trace32_word *words, size_t count, struct arena *arena)
{
    DEFER(vec_deinit) frame_vec frames = {0};
    for (size_t i = 0; i < count; i++)
        if (is_named_return(&words[i]))
            vec_push(&frames, frame_of(&words[i], TRUST_SCAN));
    return frames_keep(arena, &frames, STACK_END_LOST);
}

static struct stack_word *raw_words(const struct trace32_word *words, size_t count,
                                    struct arena *arena)
{
    struct stack_word *raw = arena_alloc(arena, count, sizeof *raw);
    for (size_t i = 0; i < count; i++) {
        const char *name = words[i].function;
        if (name && words[i].offset)
            name = arena_printf(arena, "%s+0x%" PRIx64, name, words[i].offset);
        raw[i] = (struct stack_word){words[i].address, words[i].value, name, WORD_PLAIN};
    }
    return raw;
}

struct stack view_recover(const struct trace32_word *words, size_t count, bool was_running,
                          struct arena *arena, struct kernel_task *task)
{
    DEFER(view_deinit) struct view best = {.words = words, .count = count};
    int best_length = 0;
    for (size_t i = 0; i < (words->size == 8 ? 1 : COUNT_OF(layouts)); i++) {
        DEFER(view_deinit) struct view view = {.words = words, .count = count};
        find_records(&view, layouts[i]);
        cut_function_pointers(&view);
        int length = weigh(&view, was_running);
        if (length > best_length) {
            struct view beaten = best;
            best = view;
            view = beaten;
            best_length = length;
        }
    }
    struct stack_word *raw = raw_words(words, count, arena);
    task->words = raw;
    task->word_count = count;
    chains_choose(&best.records, &(struct record_namer){add_frames, end_of, &best}, arena, task,
                  raw, count);
    return task->chain_count ? task->chains->stack : scan(words, count, arena);
}
