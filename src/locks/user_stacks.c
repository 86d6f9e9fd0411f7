#include "locks/user_stacks.h"

#include <string.h>

#include "base/map.h"
#include "locks/lock_frames.h"

enum {
    STACK_LIMIT = 32768,
    RECENT_SAMPLES = 1 << 16,
    ANNOUNCEMENT_GAP_NS = 1000 * 1000 * 1000,
};

#ifdef __aarch64__
#define ADDRESS_BITS 0xffffffffffff // the rest may hold a signature
#else
#define ADDRESS_BITS UINT64_MAX
#endif

struct user_stack {
    struct image *image; // NULL if the process was gone before it could be read
    const struct machine_frame *frames;
    size_t count;
    bool is_futex_call; // and so it begins in locking code
    struct stack named; // empty until asked for
};

struct numbered_sample {
    uint32_t sample, stack;
};

struct user_stacks {
    struct images *images;
    struct tracer *tracer;
    VEC(struct user_stack) stacks; // the first has number 1
    struct map numbers;            // hash of image and addresses -> number
    struct map strays;             // addresses that fresh mappings did not explain either
    struct map checked;            // addresses whose library was looked for in its place
    struct numbered_sample *recent;
    struct string_map strings;
    struct arena arena;
};

struct walk {
    struct image *image;
    struct machine_frame frames[USER_FRAME_LIMIT];
    size_t count;
};

struct user_stacks *user_stacks_create(struct images *images, struct tracer *tracer)
{
    struct user_stacks *stacks = xcalloc(1, sizeof *stacks);
    stacks->images = images;
    stacks->tracer = tracer;
    stacks->recent = xcalloc(RECENT_SAMPLES, sizeof *stacks->recent);
    return stacks;
}

void user_stacks_destroy(struct user_stacks *stacks)
{
    if (!stacks)
        return;
    vec_deinit(&stacks->stacks);
    map_deinit(&stacks->numbers);
    map_deinit(&stacks->strays);
    map_deinit(&stacks->checked);
    free(stacks->recent);
    string_map_deinit(&stacks->strings);
    arena_deinit(&stacks->arena);
    free(stacks);
}

static void unwind_sample(const struct stack_sample *sample, struct image *image, struct walk *out)
{
    const struct cpu_info *cpu = cpu_info(HOST_CPU);
    struct stack_copy copy = {.bytes = sample->stack, .size = sample->size};
    registers_set(&copy.registers, cpu->pc, sample->pc);
    registers_set(&copy.registers, cpu->sp, sample->sp);
    registers_set(&copy.registers, cpu->fp, sample->fp);
    if (sample->link)
        registers_set(&copy.registers, A64_LR, sample->link);
    out->image = image;
    out->frames[0] = (struct machine_frame){.pc = sample->pc, .sp = sample->sp};
    out->count = image ? image_unwind(image, &copy, out->frames, USER_FRAME_LIMIT) : 1;
}

static bool is_first_time(struct map *seen, uint32_t pid, uint64_t pc)
{
    if (seen->count >= STACK_LIMIT) {
        map_deinit(seen);
        *seen = (struct map){0};
    }
    return !map_slot(seen, stack_hash(pid, pc))->number++;
}

// Whether the stack runs through code that the image lacks, as after dlopen or exec, or through a
// library that has taken another's place. Asking about that waits for the process's mmap_lock, so
// it is done for new addresses only, and not for the program or for its C library.
static bool is_outdated(struct user_stacks *stacks, uint32_t pid, const struct walk *walk)
{
    const struct image *image = walk->image;
    const struct module *libc = image ? image_module_at(image, walk->frames[0].pc) : NULL;
    const struct module *asked = NULL;
    bool outdated = false;
    for (size_t i = 0; i < walk->count; i++) {
        uint64_t pc = walk->frames[i].pc;
        if (!image || !image_has_code_at(image, pc)) {
            outdated |= is_first_time(&stacks->strays, pid, pc);
            continue;
        }
        const struct module *module = image_module_at(image, pc);
        if (module && !module->is_main && module != libc &&
            is_first_time(&stacks->checked, pid, pc) && module != asked) {
            outdated = outdated || !image_is_current_at(image, pid, pc);
            asked = module;
        }
    }
    return outdated;
}

static uint32_t number_of(struct user_stacks *stacks, const struct walk *walk, uint32_t evidence)
{
    struct symbols *symbols = walk->image ? image_symbols(walk->image) : NULL;
    if (symbols && !image_has_code_at(walk->image, walk->frames[0].pc))
        symbols = NULL;
    if (evidence & EVIDENCE_FUTEX_WAIT &&
        !lock_frames_wait_for_lock(symbols, walk->frames, walk->count, evidence))
        return STACK_NOT_A_LOCK;
    uint64_t hash = stack_hash((uintptr_t)walk->image, !evidence);
    for (size_t i = 0; i < walk->count; i++)
        hash = stack_hash(hash, walk->frames[i].pc);
    const union map_value *known = map_find(&stacks->numbers, hash);
    if (known)
        return (uint32_t)known->number;
    if (stacks->stacks.count >= STACK_LIMIT)
        return STACK_NONE;
    size_t size = walk->count * sizeof *walk->frames;
    vec_push(&stacks->stacks, {.image = walk->image,
                               .frames = arena_copy(&stacks->arena, walk->frames, size),
                               .count = walk->count,
                               .is_futex_call = evidence != 0});
    map_slot(&stacks->numbers, hash)->number = stacks->stacks.count;
    return (uint32_t)stacks->stacks.count;
}

// Finds the frame's pc among the words below its stack pointer, from the top.
static bool find_return_address(const struct stack_sample *sample,
                                const struct machine_frame *frame, uint32_t *offset, uint64_t *word)
{
    for (uint64_t end = MIN(frame->sp - sample->sp, sample->size); end >= sizeof *word;) {
        end -= sizeof *word;
        memcpy(word, sample->stack + end, sizeof *word);
        *offset = (uint32_t)end;
        if ((*word & ADDRESS_BITS) == frame->pc)
            return true;
    }
    return false;
}

// What BPF reads of a stack: `hashes[i]` is the key before the word at `offsets[i]`.
struct path {
    uint64_t hashes[USER_FRAME_LIMIT];
    uint32_t offsets[USER_FRAME_LIMIT];
    size_t count;
};

static bool find_path(const struct stack_sample *sample, const struct walk *walk, struct path *out)
{
    *out = (struct path){.hashes = {stack_root(sample)}};
    for (size_t i = 1; i < walk->count; i++) {
        uint64_t word;
        if (i == 1 && (sample->link & ADDRESS_BITS) == walk->frames[i].pc)
            continue;
        if (!find_return_address(sample, &walk->frames[i], &out->offsets[out->count], &word))
            return false;
        out->hashes[out->count + 1] = stack_hash(out->hashes[out->count], word);
        out->count++;
    }
    return true;
}

// How many words from `at` on BPF reads rightly before it goes to another node. 0 if it goes
// astray.
static size_t words_through(const struct stack_node *node, const struct path *path, size_t at)
{
    for (size_t i = 0; i < node->count; i++) {
        if (at + i == path->count || node->offsets[i] != path->offsets[at + i])
            return 0;
        if (node->hashes[i] != (uint32_t)path->hashes[at + i + 1])
            return i + 1;
    }
    return node->stack ? 0 : node->count;
}

static size_t words_in_reach(const struct path *path, size_t at)
{
    size_t count = 0;
    for (uint32_t last = 0; count < MIN(path->count - at, NODE_FRAMES); count++) {
        uint32_t distance = path->offsets[at + count] - path->offsets[at];
        if (distance < last || distance >= NODE_REACH || distance % sizeof(uint64_t))
            break;
        last = distance;
    }
    return count;
}

static void teach(struct tracer *tracer, const struct path *path, uint32_t number)
{
    for (size_t at = 0, words;; at += words) {
        struct stack_node node;
        if (tracer_stack_node(tracer, path->hashes[at], &node) &&
            (words = words_through(&node, path, at)))
            continue;
        words = words_in_reach(path, at);
        node = (struct stack_node){.stack = at + words == path->count ? number : STACK_NONE,
                                   .count = (uint16_t)words};
        for (size_t i = 0; i < words; i++) {
            node.hashes[i] = (uint32_t)path->hashes[at + i + 1];
            node.offsets[i] = (uint16_t)path->offsets[at + i];
            node.size = (uint16_t)(node.offsets[i] - node.offsets[0] + sizeof(uint64_t));
        }
        tracer_teach(tracer, path->hashes[at], node);
        if (node.stack)
            return;
    }
}

void user_stacks_learn(struct user_stacks *stacks, const struct stack_sample *sample)
{
    if (!sample->number) {
        images_refresh(stacks->images, sample->pid, ANNOUNCEMENT_GAP_NS);
        return;
    }
    struct walk walk;
    unwind_sample(sample, images_of(stacks->images, sample->pid), &walk);
    if (is_outdated(stacks, sample->pid, &walk)) {
        struct image *fresh = images_refresh(stacks->images, sample->pid, 0);
        if (fresh && image_has_code_at(fresh, sample->pc)) // else it has run another program since
            unwind_sample(sample, fresh, &walk);
    }
    uint32_t number = number_of(stacks, &walk, sample->evidence);
    stacks->recent[sample->number % RECENT_SAMPLES] =
        (struct numbered_sample){sample->number, number};
    struct path path;
    if (number != STACK_NONE && find_path(sample, &walk, &path))
        teach(stacks->tracer, &path, number);
}

uint32_t user_stacks_resolve(const struct user_stacks *stacks, uint32_t number)
{
    if (!(number & STACK_IS_SAMPLE))
        return number;
    const struct numbered_sample *recent = &stacks->recent[number % RECENT_SAMPLES];
    return recent->sample == number ? recent->stack : STACK_NONE;
}

static const char *keep(struct user_stacks *stacks, const char *text)
{
    return text ? string_map_intern(&stacks->strings, text, strlen(text)) : NULL;
}

typedef VEC(struct frame) frame_list;

static void add_named_frames(const struct user_stack *stack, frame_list *out)
{
    struct symbols *symbols = image_symbols(stack->image);
    size_t first =
        stack->is_futex_call ? lock_frames_in_library(symbols, stack->frames, stack->count) : 0;
    const struct frame *frames;
    if (first && (frames = lock_frames_tail_caller(symbols, &stack->frames[first])))
        vec_push(out, *frames)->trust = stack->frames[first].trust;
    for (const struct machine_frame *at = stack->frames + first; at < stack->frames + stack->count;
         at++) {
        size_t count = symbols_frames_at(symbols, at->pc, at->is_return_address, &frames);
        for (size_t i = 0; i < count; i++)
            if (out->count || !first || !lock_frames_is_wrapper(frames[i].function))
                vec_push(out, frames[i])->trust = at->trust;
    }
}

struct stack user_stacks_frames(struct user_stacks *stacks, uint32_t number)
{
    if (number == STACK_NONE)
        return (struct stack){0};
    struct user_stack *stack = &stacks->stacks.items[number - 1];
    if (stack->named.count)
        return stack->named;
    DEFER(vec_deinit) frame_list frames = {0};
    if (stack->image)
        add_named_frames(stack, &frames);
    if (!frames.count)
        vec_push(&frames, {.address = stack->frames[0].pc, .has_address = true});
    vec_each (frame, &frames) {
        frame->function = keep(stacks, frame->function);
        frame->module = keep(stacks, frame->module);
        frame->file = keep(stacks, frame->file);
    }
    stack->named.frames =
        arena_copy(&stacks->arena, frames.items, frames.count * sizeof *frames.items);
    stack->named.count = frames.count;
    return stack->named;
}

struct image *user_stacks_image(const struct user_stacks *stacks, uint32_t number)
{
    return number == STACK_NONE ? NULL : stacks->stacks.items[number - 1].image;
}

bool user_stacks_runs_in_module_at(const struct user_stacks *stacks, uint32_t number,
                                   uint64_t address)
{
    const struct image *image = user_stacks_image(stacks, number);
    const struct module *module = image ? image_module_at(image, address) : NULL;
    for (size_t i = 0; module && i < stacks->stacks.items[number - 1].count; i++)
        if (image_module_at(image, stacks->stacks.items[number - 1].frames[i].pc) == module)
            return true;
    return false;
}
