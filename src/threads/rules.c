#include "threads/rules.h"

#include <string.h>

#include "base/decode.h"
#include "base/embedded.h"
#include "base/strings.h"
#include "rule_files.h"
#include "threads/rule_book.h"

// Without symbols WinDbg names the nearest export. No real wait or lock function is this long.
enum {
    DOUBTFUL_OFFSET = 0x400
};

enum {
    LARGEST_FILE_MB = 4
};

// One bit for each set of the book.
typedef uint64_t set_word;

struct rules {
    struct rule_book book;
    struct string_map sets_by_frame; // the set_words of each frame name met so far
    struct arena cache;
    // The stack being read:
    struct buffer key;
    VEC(const set_word *) frame_sets;
    VEC(set_word) stack_sets; // the union over its frames, stale ones aside
};

// A thread's stack, with the sets that each frame is in.
struct subject {
    const struct target *target;
    const struct thread *thread;
    const struct stack *stack;
    const set_word *const *frame_sets;
    const set_word *stack_sets;
};

static bool has(const set_word *sets, unsigned set)
{
    return sets[set / 64] >> set % 64 & 1;
}

static bool frame_is(const struct subject *subject, size_t frame, unsigned set)
{
    return has(subject->frame_sets[frame], set);
}

static size_t count_frames(const struct subject *subject, size_t first, size_t end, unsigned set)
{
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        count += frame_is(subject, i, set) && !subject->stack->frames[i].stale;
    return count;
}

static size_t word_count(const struct rules *rules)
{
    return (SHARED_SETS + rules->book.rule_sets + 63) / 64;
}

static set_word *classify(struct rules *rules, const struct frame *frame, bool kernel,
                          bool doubtful)
{
    set_word *sets = arena_alloc(&rules->cache, word_count(rules), sizeof *sets);
    struct rule_name name = rule_name_of_frame(&rules->cache, frame);
    vec_each (entry, &rules->book.entries)
        if ((kernel || !entry->kernel_only) &&
            rule_pattern_matches(&entry->pattern, &name, entry->strict))
            sets[entry->set / 64] |= (set_word)1 << entry->set % 64;
    if (doubtful)
        sets[0] &= ~(set_word)(1 << SET_WAIT | 1 << SET_LOCK);
    return sets;
}

static const set_word *sets_of(struct rules *rules, enum os os, const struct frame *frame)
{
    bool kernel = os == OS_LINUX_KERNEL;
    bool doubtful = os == OS_WINDOWS && frame->has_offset && frame->offset >= DOUBTFUL_OFFSET;
    buffer_truncate(&rules->key, 0);
    buffer_putc(&rules->key, (char)(kernel * 2 + doubtful));
    const char *parts[] = {frame->module, frame->function, frame->file};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        buffer_puts(&rules->key, parts[i] ? parts[i] : "");
        buffer_putc(&rules->key, '\0');
    }
    union map_value *slot =
        string_map_slot(&rules->sets_by_frame, rules->key.data, rules->key.size);
    if (!slot->pointer)
        slot->pointer = classify(rules, frame, kernel, doubtful);
    return slot->pointer;
}

static struct subject subject_of(struct rules *rules, const struct target *target,
                                 const struct thread *thread, const struct stack *stack)
{
    size_t words = word_count(rules);
    rules->frame_sets.count = 0;
    vec_reserve(&rules->stack_sets, words);
    memset(rules->stack_sets.items, 0, words * sizeof(set_word));
    for (size_t i = 0; i < stack->count; i++) {
        const set_word *sets = sets_of(rules, target->os, &stack->frames[i]);
        vec_push(&rules->frame_sets, sets);
        for (size_t word = 0; word < words && !stack->frames[i].stale; word++)
            rules->stack_sets.items[word] |= sets[word];
    }
    return (struct subject){target, thread, stack, rules->frame_sets.items,
                            rules->stack_sets.items};
}

static bool is_listed_as_waiting(const struct subject *subject, size_t frame)
{
    return frame_is(subject, frame, SET_WAIT) || frame_is(subject, frame, SET_LOCK) ||
           frame_is(subject, frame, SET_GLUE);
}

// Helpers that were inlined into waiting code are waiting code, whatever their names.
static bool is_waiting_code(const struct subject *subject, size_t frame)
{
    if (frame_is(subject, frame, SET_WORK))
        return false;
    size_t host = frame;
    while (subject->stack->frames[host].inlined && host + 1 < subject->stack->count)
        host++;
    return is_listed_as_waiting(subject, frame) || is_listed_as_waiting(subject, host);
}

// Whether the frames from `first` outward are only those of `allowed` and a thread's start.
static bool reaches_start(const struct subject *subject, size_t first, unsigned allowed)
{
    const struct stack *stack = subject->stack;
    for (size_t i = first; i < stack->count; i++) {
        if (frame_is(subject, i, SET_START)) {
            // A nameless frame in the C library may also be the caller of a callback.
            if (stack->frames[i].function || i + 1 == stack->count)
                return true;
        } else if (!frame_is(subject, i, allowed)) {
            return false;
        }
    }
    // What is missing from a stack that was cut short may be application code.
    return stack->end == STACK_END_COMPLETE ||
           (stack->end == STACK_END_UNKNOWN && first < stack->count &&
            stack->frames[stack->count - 1].function);
}

static bool outer_frames_fit(const struct subject *subject, const struct rule *rule, size_t first)
{
    if (rule->under && !count_frames(subject, first, subject->stack->count, rule->under))
        return false;
    return !rule->base || reaches_start(subject, first, rule->base);
}

static bool frames_fit(const struct subject *subject, const struct rule *rule)
{
    // A thread that has not begun to run has one frame, which a rule names as both.
    bool waits = subject->stack->count == 1 && rule->in && frame_is(subject, 0, rule->in);
    bool locked = subject->thread->wait.kind != WAIT_NONE;
    bool parks_on_lock = false; // the rule expects that lock
    for (size_t i = 0; i < subject->stack->count; i++) {
        if (subject->stack->frames[i].stale)
            continue;
        if (waits && (!locked || parks_on_lock) && frame_is(subject, i, rule->from) &&
            outer_frames_fit(subject, rule, i + 1))
            return true;
        bool expected = frame_is(subject, i, rule->in ? rule->in : SET_WAIT);
        if (frame_is(subject, i, SET_WORK) ||
            !(expected || frame_is(subject, i, rule->through) || is_waiting_code(subject, i)))
            return false;
        waits |= expected;
        locked |= frame_is(subject, i, SET_LOCK);
        parks_on_lock |= rule->in && expected && frame_is(subject, i, SET_LOCK);
    }
    return false;
}

static bool name_fits(const struct rule_book *book, const struct rule *rule, const char *name)
{
    for (size_t i = 0; name && i < rule->name_count; i++)
        if (wildcard_match(book->thread_names.items[rule->first_name + i], name, false))
            return true;
    return !rule->name_count;
}

// A stack that could not be read is not the same as a thread that has no frames to show.
static bool is_frameless(const struct subject *subject)
{
    const struct stack *stack = subject->stack;
    return !stack->count && subject->thread->wait.kind == WAIT_NONE &&
           stack->end != STACK_END_LOST && !target_has_memory(subject->target);
}

static bool rule_fits(const struct rule_book *book, const struct subject *subject,
                      const struct rule *rule)
{
    if (rule->frameless)
        return is_frameless(subject) && name_fits(book, rule, subject->thread->name);
    if (!has(subject->stack_sets, rule->from) || has(subject->stack_sets, rule->unless))
        return false;
    for (size_t i = 0; i < rule->limit_count; i++)
        if (count_frames(subject, 0, subject->stack->count, rule->limits[i].set) >
            rule->limits[i].most)
            return false;
    return frames_fit(subject, rule) && name_fits(book, rule, subject->thread->name);
}

static const char *find_role(const struct rule_book *book, const struct subject *subject)
{
    vec_each (rule, &book->rules)
        if (rule_fits(book, subject, rule))
            return rule->role;
    return NULL;
}

static const char *find_pool(const struct rule_book *book, const struct subject *subject,
                             const char *role)
{
    vec_each (rule, &book->rules) {
        if (rule->pool && (role ? rule->role == role
                                : has(subject->stack_sets, rule->pool) &&
                                      name_fits(book, rule, subject->thread->name)))
            return rule->role;
    }
    return NULL;
}

static enum reading_top read_top(const struct subject *subject, size_t first_frame)
{
    const struct thread *thread = subject->thread;
    if (thread->wait.kind != WAIT_NONE || count_frames(subject, 0, first_frame, SET_LOCK))
        return READING_LOCK;
    // A kernel's runnable task is in the scheduler only because it waits for a CPU.
    if (subject->target->os == OS_LINUX_KERNEL && thread->state == THREAD_RUNNING)
        return READING_NO_WAIT;
    bool asleep = thread->state == THREAD_SLEEPING || thread->state == THREAD_UNINTERRUPTIBLE ||
                  (thread->call.known && thread->state != THREAD_RUNNING);
    return asleep || count_frames(subject, 0, first_frame, SET_WAIT) ? READING_WAIT
                                                                     : READING_NO_WAIT;
}

static bool began_in(const struct subject *subject, unsigned set)
{
    size_t end = subject->stack->count;
    while (end && (frame_is(subject, end - 1, SET_START) || frame_is(subject, end - 1, SET_GLUE)))
        end--;
    return end && frame_is(subject, end - 1, set);
}

static unsigned read_marks(const struct subject *subject, size_t first_frame)
{
    static const unsigned anywhere[SHARED_SETS] = {
        [SET_FINALIZER] = MARK_FINALIZER,
        [SET_WAITS_FOR_GC] = MARK_WAITS_FOR_GC,
        [SET_SUSPENDS_FOR_GC] = MARK_SUSPENDS_FOR_GC,
        [SET_RUNS_GC] = MARK_RUNS_GC,
        [SET_WAITS_FOR_FINALIZER] = MARK_WAITS_FOR_FINALIZER,
        [SET_WAITS_FOR_RUNTIME_LOCK] = MARK_WAITS_FOR_RUNTIME_LOCK,
    };
    unsigned marks = 0;
    for (unsigned set = 0; set < SHARED_SETS; set++)
        if (has(subject->stack_sets, set))
            marks |= anywhere[set];
    // A wait for a task may run that task itself, and then it is no wait.
    if (count_frames(subject, 0, first_frame, SET_WAITS_FOR_TASK))
        marks |= MARK_WAITS_FOR_TASK;
    if (began_in(subject, SET_FINALIZER_ENTRY))
        marks |= MARK_FINALIZER;
    return marks;
}

struct reading rules_read(struct rules *rules, const struct target *target,
                          const struct thread *thread, const struct stack *stack)
{
    struct subject subject = subject_of(rules, target, thread, stack);
    struct reading reading = {.role = find_role(&rules->book, &subject)};
    while (reading.first_frame < stack->count && is_waiting_code(&subject, reading.first_frame))
        reading.first_frame++;
    reading.pool = find_pool(&rules->book, &subject, reading.role);
    reading.top = reading.role ? READING_WAIT : read_top(&subject, reading.first_frame);
    reading.marks = read_marks(&subject, reading.first_frame);
    return reading;
}

static void forget_frames(struct rules *rules)
{
    string_map_deinit(&rules->sets_by_frame);
    arena_deinit(&rules->cache);
    rules->sets_by_frame = (struct string_map){0};
    rules->cache = (struct arena){0};
}

struct error *rules_add_text(struct rules *rules, const char *origin, const char *text)
{
    forget_frames(rules);
    return rule_book_add(&rules->book, origin, text);
}

struct error *rules_add_file(struct rules *rules, const char *path)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    TRY(error_remedy(decode_file(path, LARGEST_FILE_MB, &text),
                     "give the path of a readable rule file"));
    return rules_add_text(rules, path, buffer_text(&text));
}

#define RULE_FILE(name) EMBEDDED(rules_##name);
RULE_FILES
#undef RULE_FILE

static void add_built_in(struct rules *rules, const char *name, const char *text)
{
    struct error *err = rules_add_text(rules, name, text);
    if (err)
        assertion_failed(err->message, __FILE__, __LINE__);
}

struct rules *rules_create(void)
{
    struct rules *rules = xcalloc(1, sizeof *rules);
#define RULE_FILE(name) add_built_in(rules, #name ".rules", rules_##name##_start);
    RULE_FILES
#undef RULE_FILE
    return rules;
}

void rules_destroy(struct rules *rules)
{
    if (!rules)
        return;
    forget_frames(rules);
    rule_book_deinit(&rules->book);
    buffer_deinit(&rules->key);
    vec_deinit(&rules->frame_sets);
    vec_deinit(&rules->stack_sets);
    free(rules);
}
