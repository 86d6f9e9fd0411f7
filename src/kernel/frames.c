#include "kernel/frames.h"

#include <inttypes.h>

#include "kernel/names.h"
#include "kernel/target.h"
#include "kernel/vmlinux.h"

static void add_source_frames(struct kernel *kernel, const struct module *module, uint64_t address,
                              frame_vec *frames)
{
    if (module && module->is_main && kernel->vmlinux && kernel->vmlinux->source)
        dwarf_source_add_frames(kernel->vmlinux->source, address - kernel->vmlinux->bias, frames);
}

static struct stack name(struct kernel *kernel, uint64_t address, uint64_t lookup)
{
    DEFER(vec_deinit) frame_vec frames = {0};
    const struct module *module = target_module_at(kernel->target, lookup);
    add_source_frames(kernel, module, lookup, &frames);
    if (!frames.count)
        vec_push(&frames, {0});
    vec_each (frame, &frames) {
        frame->module = module ? module->name : NULL;
        frame->address = address;
        frame->has_address = true;
        frame->inlined = frame != vec_last(&frames);
    }
    struct frame *outer = vec_last(&frames);
    struct function function;
    bool named = names_function_at(kernel, lookup, &function) && *function.name;
    outer->function = named ? function.name : NULL;
    outer->has_offset = named || module;
    outer->offset = address - (named ? function.start : module ? module->start : address);
    return frames_keep(&kernel->target->arena, &frames, STACK_END_UNKNOWN);
}

void frames_add(struct kernel *kernel, frame_vec *frames, uint64_t address, bool is_return_address,
                enum frame_trust trust)
{
    union map_value *known = map_slot(&kernel->named[is_return_address], address);
    if (!known->pointer) {
        struct stack named = name(kernel, address, address - is_return_address);
        known->pointer = arena_copy(&kernel->target->arena, &named, sizeof named);
    }
    const struct stack *named = known->pointer;
    for (size_t i = 0; i < named->count; i++)
        vec_push(frames, named->frames[i])->trust = trust;
}

struct stack frames_keep(struct arena *arena, const frame_vec *frames, enum stack_end end)
{
    size_t size = frames->count * sizeof *frames->items;
    return (struct stack){size ? arena_copy(arena, frames->items, size) : NULL, frames->count, end};
}

const char *frames_describe(struct kernel *kernel, uint64_t address)
{
    struct function function;
    if (!names_function_at(kernel, address, &function) || !*function.name)
        return NULL;
    return address == function.start ? function.name
                                     : arena_printf(&kernel->target->arena, "%s+0x%" PRIx64,
                                                    function.name, address - function.start);
}

// The same names for those who ask the symbol layer, such as the prompt.

struct reader {
    struct kernel *kernel;
    const struct module *module;
};

static void *open_module(struct symbols *symbols, const struct module *module)
{
    struct kernel *kernel = kernel_of(symbols_target(symbols));
    return kernel ? arena_copy(&kernel->target->arena, &(struct reader){kernel, module},
                               sizeof(struct reader))
                  : NULL;
}

static void add_symbols(void *state, struct symbol_table *table)
{
    const struct reader *reader = state;
    uint64_t previous = 0;
    vec_each (symbol, &reader->kernel->symbols) {
        if (symbol->name && symbol->address >= reader->module->start &&
            symbol->address < reader->module->end)
            vec_push(&table->symbols, {.address = symbol->address,
                                       .name = symbol->name,
                                       .size = (uint32_t)MIN(reader->module->end - symbol->address,
                                                             (uint64_t)1 << 20),
                                       .is_function = symbol->is_code,
                                       .is_local = symbol->address == previous,
                                       .is_verbatim = true,
                                       .runs_on = true});
        previous = symbol->address;
    }
}

static const char *status(void *state)
{
    const struct reader *reader = state;
    const struct vmlinux *vmlinux = reader->module->is_main ? reader->kernel->vmlinux : NULL;
    if (vmlinux)
        return vmlinux->source ? "debug info" : "symbol table";
    return reader->kernel->symbols.count ? "kallsyms" : "none";
}

static void add_reader_frames(void *state, uint64_t address, frame_vec *frames)
{
    const struct reader *reader = state;
    add_source_frames(reader->kernel, reader->module, address, frames);
}

static bool is_code(void *state, uint64_t address)
{
    return names_text_at(((const struct reader *)state)->kernel, address) != NULL;
}

static const struct module_reader kernel_reader = {
    .format = MODULE_KERNEL,
    .open = open_module,
    .add_symbols = add_symbols,
    .status = status,
    .add_source_frames = add_reader_frames,
    .is_code = is_code,
};
REGISTER(module_readers, kernel_reader);
