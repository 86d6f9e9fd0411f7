#include "origin/library.h"

#include <string.h>

#include "base/strings.h"

enum {
    DEEPEST_CALL = 32,
    LONGEST_HANDOVER = 32, // instructions of stubs between a tail call and its function
};

static bool is_library_module(const char *name)
{
    static const char *const starts[] = {"libc.so", "libc-",     "ld-linux",
                                         "ld-musl", "libstdc++", "libc++",
                                         "libm.so", "libgcc_s.", "libpthread"};
    for (size_t i = 0; name && i < COUNT_OF(starts); i++)
        if (string_starts(name, starts[i]))
            return true;
    return false;
}

// A static program has the library in its own module, without lines.
static bool is_library_name(const char *name)
{
    static const char known[] =
        " abort raise gsignal pthread_kill malloc_printerr malloc_consolidate munmap_chunk"
        " unlink_chunk sysmalloc malloc calloc realloc free cfree memalign aligned_alloc"
        " posix_memalign strdup strndup getenv sprintf snprintf vsprintf vsnprintf fprintf printf"
        " sscanf fread fgets fopen fopen64 read recv pread pread64 ";
    size_t length = strcspn(name, ".");
    for (const char *word = known + 1; *word; word += strcspn(word, " ") + 1)
        if (!strncmp(word, name, length) && word[length] == ' ')
            return true;
    return (*name == '_' && !string_equal(name, "_start")) || string_starts(name, "operator new") ||
           string_starts(name, "operator delete");
}

static bool is_compiled_library(const struct frame *frame)
{
    return is_library_module(frame->module) ||
           (frame->function && !frame->file && is_library_name(frame->function));
}

// Code from the libraries' headers is in the program's own module.
static bool is_library_frame(const struct frame *frame)
{
    return is_compiled_library(frame) ||
           (frame->file ? string_starts(frame->file, "/usr/include/") ||
                              strstr(frame->file, "/include/c++/")
                        : frame->function && string_starts(frame->function, "std::"));
}

size_t library_own_frame(struct stack stack)
{
    for (size_t i = 0; i < stack.count; i++)
        if (!is_library_frame(&stack.frames[i]))
            return string_equal(stack.frames[i].function, "_start") ? 0 : i;
    return 0;
}

static const char *without_templates(struct arena *arena, const char *name, size_t length)
{
    char *plain = arena_strndup(arena, name, length), *to = plain;
    const char *symbol = strstr(name, "operator");
    int depth = 0;
    for (const char *from = name; from < name + length; from++) {
        bool counts = !symbol || from < symbol;
        depth += counts && *from == '<';
        if (!depth)
            *to++ = *from;
        depth -= counts && depth && *from == '>';
    }
    *to = '\0';
    return plain;
}

// __GI___libc_malloc and __strcpy_avx2 are known to people as malloc and strcpy.
static const char *plain_name(struct arena *arena, const char *name)
{
    static const char *const prefixes[] = {"__GI_", "__libc_", "_IO_new_", "_IO_", "__"};
    static const char *const variants[] = {"_sse", "_ssse", "_avx", "_evex", "_erms"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        name += string_starts(name, prefixes[i]) ? strlen(prefixes[i]) : 0;
    size_t length = strlen(name);
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        const char *variant = strstr(name, variants[i]);
        length = variant ? MIN(length, (size_t)(variant - name)) : length;
    }
    return without_templates(arena, name, length);
}

const char *library_function(struct arena *arena, struct stack stack)
{
    size_t own = library_own_frame(stack);
    if (!own)
        return NULL;
    const struct frame *frame = &stack.frames[own - 1];
    return frame->function ? plain_name(arena, frame->function)
                           : arena_strdup(arena, frame->module);
}

static bool is_at_or_above(const struct hit *hit, void *context)
{
    return !hit->faults && hit->sp >= *(const uint64_t *)context;
}

struct error *library_go_to_tail_call(struct sleuth *sleuth)
{
    struct position entry = sleuth->timeline->position;
    int64_t thread_id = sleuth->thread_id;
    uint64_t sp = sleuth->machine.cpu.gpr[RSP];
    const struct decoded *code = &sleuth->machine.code;
    struct search step = {.stepped_thread = thread_id, .accept = is_at_or_above, .context = &sp};
    for (int i = 0; i < LONGEST_HANDOVER; i++) {
        struct whole_hit last;
        TRY(sleuth_find_before(sleuth, &step, sleuth->timeline->position, &last));
        if (!last.hit.kind || last.hit.sp != sp)
            break;
        TRY(sleuth_go(sleuth, last.hit.position, thread_id));
        const struct frame *frames;
        size_t count = symbols_frames_at(sleuth->symbols, code->pc, false, &frames);
        bool is_stub = code->operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY && !frames->line;
        if (decoded_is(code, ZYDIS_CATEGORY_UNCOND_BR) && !is_stub &&
            !is_compiled_library(&frames[count - 1]))
            return NULL;
    }
    return sleuth_go(sleuth, entry, thread_id);
}

struct error *library_go_to_call(struct sleuth *sleuth, size_t *depth)
{
    struct machine_frame frames[DEEPEST_CALL];
    size_t count = sleuth_machine_frames(sleuth, frames, DEEPEST_CALL), own = 0;
    for (const struct frame *named; own < count; own++) {
        size_t inlined = symbols_frames_at(sleuth->symbols, frames[own].pc,
                                           frames[own].is_return_address, &named);
        if (!is_compiled_library(&named[inlined - 1]))
            break;
    }
    *depth = 0;
    struct whole_hit call = {0}, entry = {0};
    if (own && own < count)
        TRY(sleuth_find_call(sleuth, &frames[own], &call));
    if (!call.hit.kind)
        return NULL;
    *depth = own;
    // The call may have gone to a function of the program's that ended in a jump.
    const struct machine_frame *outermost = &frames[own - 1];
    struct watch watch = {.access = ACCESS_EXECUTE};
    struct hit wanted = {.thread_id = call.hit.thread_id, .sp = call.hit.sp - 8};
    if (symbols_function_range(sleuth->symbols, outermost->pc - outermost->is_return_address,
                               &watch.start, &watch.end))
        TRY(timeline_find(
            sleuth->timeline,
            &(struct search){&watch, 1, .accept = hit_is_in_frame, .context = &wanted},
            call.hit.position, position_after(sleuth->timeline->position), false, &entry));
    if (entry.hit.kind) {
        TRY(sleuth_go(sleuth, entry.hit.position, sleuth->thread_id));
        TRY(library_go_to_tail_call(sleuth));
        if (position_compare(sleuth->timeline->position, entry.hit.position))
            return NULL;
    }
    return sleuth_go(sleuth, call.hit.position, sleuth->thread_id);
}
