#include "origin/block.h"

#include <inttypes.h>

#include "base/strings.h"
#include "origin/library.h"

#define FARTHEST_POINTER ((uint64_t)1 << 30)

enum {
    MOST_HOPS = 200,
    DEEPEST_CALL = 16, // within an allocator
    NO_ARGUMENT = GPR_COUNT,
};

static const struct allocator {
    const char *name;
    uint8_t size, factor; // the arguments whose product is the size
    bool releases;        // its first argument
} allocators[] = {
    {"malloc", RDI, NO_ARGUMENT, false},
    {"calloc", RDI, RSI, false},
    {"realloc", RSI, NO_ARGUMENT, true},
    {"aligned_alloc", RSI, NO_ARGUMENT, false},
    {"memalign", RSI, NO_ARGUMENT, false},
    {"posix_memalign", RDX, NO_ARGUMENT, false},
    {"free", NO_ARGUMENT, NO_ARGUMENT, true},
    {"operator new", RDI, NO_ARGUMENT, false},
    {"operator new[]", RDI, NO_ARGUMENT, false},
    {"operator delete", NO_ARGUMENT, NO_ARGUMENT, true},
    {"operator delete[]", NO_ARGUMENT, NO_ARGUMENT, true},
};

// A replacement's functions end in jumps to others, so the stack does not tell which was called.
static const struct allocator any_allocator = {"the allocator", NO_ARGUMENT, NO_ARGUMENT, false};

static bool is_replacement(const struct module *module)
{
    return module && library_is_allocator(path_basename(module->path));
}

struct entry_search {
    struct sleuth *sleuth;
    const struct allocator *sought;
};

static bool add_entry(const struct symbol *symbol, void *context)
{
    const struct entry_search *search = context;
    bool calls_malloc = // as the usual operators do
        string_starts(search->sought->name, "operator") && !is_replacement(symbol->module);
    if (symbol->is_function && !calls_malloc)
        vec_push(&search->sleuth->allocators,
                 (struct allocator_entry){symbol->address, search->sought});
    return true;
}

// They last until the sleuth next moves.
static const allocator_entry_vec *find_entries(struct sleuth *sleuth)
{
    for (size_t i = 0; !sleuth->knows_allocators && i < COUNT_OF(allocators); i++)
        symbols_search(sleuth->symbols, allocators[i].name, add_entry,
                       &(struct entry_search){sleuth, &allocators[i]});
    sleuth->knows_allocators = true;
    return &sleuth->allocators;
}

// `caller` is the frame that it returns to.
static const struct allocator *find_allocator(struct sleuth *sleuth, struct machine_frame *caller)
{
    struct machine_frame frames[DEEPEST_CALL];
    const allocator_entry_vec *entries = find_entries(sleuth);
    for (size_t count = sleuth_machine_frames(sleuth, frames, DEEPEST_CALL); count > 1; count--) {
        const struct machine_frame *frame = &frames[count - 2];
        uint64_t start, end;
        *caller = frame[1];
        if (symbols_function_range(sleuth->symbols, frame->pc - frame->is_return_address, &start,
                                   &end))
            vec_each (entry, entries)
                if (entry->address == start)
                    return entry->allocator;
        if (is_replacement(target_module_at(sleuth->target, frame->pc)))
            return &any_allocator;
    }
    return NULL;
}

const char *sleuth_allocator(struct sleuth *sleuth)
{
    struct machine_frame caller;
    const struct allocator *allocator = find_allocator(sleuth, &caller);
    return allocator ? allocator->name : NULL;
}

static bool releases_block(const struct hit *hit, void *context)
{
    return hit->has_state && hit_state(hit)->cpu.gpr[RDI] == ((const struct block *)context)->start;
}

// A realloc that leaves the block where it is only changes its size.
static struct error *find_release(struct sleuth *sleuth, struct position from,
                                  struct position until, struct block *block)
{
    const allocator_entry_vec *entries = find_entries(sleuth);
    DEFER(vec_deinit) VEC(struct watch) watches = {0};
    DEFER(vec_deinit) VEC(const struct allocator *) kinds = {0};
    vec_each (entry, entries) {
        if (entry->allocator->releases) {
            vec_push(&watches, (struct watch){entry->address, entry->address + 1, ACCESS_EXECUTE});
            vec_push(&kinds, entry->allocator);
        }
    }
    struct search search = {watches.items, watches.count, .with_state = true,
                            .accept = releases_block, .context = block};
    for (struct whole_hit found, back;; from = back.hit.position) {
        TRY(timeline_find(sleuth->timeline, &search, from, until, false, &found));
        if (!found.hit.kind || found.hit.watch >= kinds.count)
            return NULL;
        bool resizes = kinds.items[found.hit.watch]->size != NO_ARGUMENT;
        TRY(sleuth_go(sleuth, found.hit.position, found.hit.thread_id));
        if (resizes)
            TRY(sleuth_find_return(sleuth, found.state.stack[0], found.hit.sp + 8,
                                   found.hit.position, &back));
        if (resizes && (!back.hit.kind || position_compare(back.hit.position, until) > 0))
            return NULL;
        uint64_t result = resizes ? back.state.cpu.gpr[RAX] : 0, size = found.state.cpu.gpr[RSI];
        if (resizes && (result == block->start || (!result && size))) {
            block->size = result ? size : block->size;
            continue;
        }
        block->is_freed = true;
        TRY(library_go_to_tail_call(sleuth));
        block->release =
            sleuth_step(sleuth, "%s the %" PRIu64 "-byte block at 0x%" PRIx64,
                        resizes ? "moves, and so frees," : "frees", block->size, block->start);
        return NULL;
    }
}

struct error *block_being_made(struct sleuth *sleuth, uint64_t pointer, struct position until,
                               struct block *out)
{
    struct machine_frame caller;
    const struct allocator *allocator = find_allocator(sleuth, &caller);
    *out = (struct block){0};
    if (!allocator || (allocator != &any_allocator && allocator->size == NO_ARGUMENT))
        return NULL;
    DEFER(vec_deinit) VEC(struct watch) watches = {0};
    vec_each (entry, &sleuth->allocators)
        if (entry->allocator == allocator || allocator == &any_allocator)
            vec_push(&watches, (struct watch){entry->address, entry->address + 1, ACCESS_EXECUTE});
    struct hit frame = {.thread_id = (int32_t)sleuth->thread_id, .sp = caller.sp - 8};
    struct search search = {watches.items, watches.count, .with_state = true,
                            .accept = hit_is_in_frame, .context = &frame};
    struct whole_hit call, back;
    struct position here = sleuth->timeline->position;
    TRY(sleuth_find_before(sleuth, &search, position_after(here), &call));
    TRY(sleuth_find_return(sleuth, caller.pc, caller.sp, here, &back));
    if (!call.hit.kind || !back.hit.kind || call.state.stack[0] != caller.pc)
        return NULL;
    vec_each (entry, &sleuth->allocators)
        if (allocator == &any_allocator && entry->address == call.hit.pc)
            allocator = entry->allocator;
    if (allocator->size == NO_ARGUMENT)
        return NULL;
    const uint64_t *arguments = call.state.cpu.gpr;
    out->allocator = allocator->name;
    out->made = back.hit.position;
    out->size = arguments[allocator->size] *
                (allocator->factor == NO_ARGUMENT ? 1 : arguments[allocator->factor]);
    out->start = back.state.cpu.gpr[RAX];
    if (string_equal(allocator->name, "posix_memalign")) {
        TRY(sleuth_go(sleuth, back.hit.position, sleuth->thread_id));
        out->start =
            machine_value(&sleuth->machine, (struct location){IN_MEMORY, 0, arguments[RDI], 8});
    }
    if (!(out->known = out->start == pointer))
        return NULL;
    TRY(sleuth_go(sleuth, call.hit.position, sleuth->thread_id));
    TRY(library_go_to_tail_call(sleuth));
    out->allocation = sleuth_step(sleuth, "allocates %" PRIu64 " bytes and gets 0x%" PRIx64,
                                  out->size, out->start);
    return out->start ? find_release(sleuth, back.hit.position, until, out) : NULL;
}

// The pointer must stay near the address all the way, or it is some other's.
static struct error *trace_pointer(struct sleuth *sleuth, struct flow flow, uint64_t address,
                                   struct position until, struct block *out)
{
    DEFER(trail_deinit) struct trail trail = {0};
    TRY(trail_start(&trail, sleuth, flow, PURSUE_POINTER));
    bool was_inside = false; // an allocator, which may also just have moved the pointer
    for (int i = 0; i < MOST_HOPS && !out->known && trail.location.kind != NOWHERE; i++) {
        struct hop hop;
        if (trail.location.size < 8 ||
            trail.value - address + FARTHEST_POINTER > 2 * FARTHEST_POINTER)
            return NULL;
        TRY(trail_next(&trail, &hop));
        bool enters = !was_inside;
        was_inside = hop.kind == HOP_INSTRUCTION && sleuth_allocator(sleuth);
        if (was_inside && enters)
            TRY(block_being_made(sleuth, hop.value, until, out));
    }
    return NULL;
}

struct error *block_of_argument(struct sleuth *sleuth, unsigned number, struct block *out)
{
    *out = (struct block){0};
    return trace_pointer(sleuth, (struct flow){FLOW_COPIED, .from = in_register(number)},
                         sleuth->machine.cpu.gpr[number], sleuth->timeline->position, out);
}

struct error *block_of_access(struct sleuth *sleuth, uint64_t address, bool written,
                              struct block *out)
{
    struct position until = sleuth->timeline->position;
    struct flow flow;
    *out = (struct block){0};
    if (sleuth_allocator(sleuth))
        return NULL;
    TRY(library_find_pointer(sleuth, address, written, &flow));
    return trace_pointer(sleuth, flow, address, until, out);
}
