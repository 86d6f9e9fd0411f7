#include "dotnet/clr_exceptions.h"

#include <elf.h>

#include "base/strings.h"
#include "dotnet/clr_types.h"

enum {
    TRACE_LIMIT = 10000,
    MESSAGE_LIMIT = 16 * 1024,
    IMAGE_LIMIT = 64 << 20,
    PAGE = 4096,
    GETTER_SIZE = 24,
};

uint64_t clr_current_exception(struct clr *clr, const struct clr_thread *thread)
{
    return thread->data.thrown_handle ? clr_word(clr, thread->data.thrown_handle) : 0;
}

static uint64_t reference_in(struct clr *clr, uint64_t object, const char *field)
{
    return clr_word(clr, clr_field_address(clr, object, field));
}

bool clr_read_exception(struct clr *clr, uint64_t object, struct arena *arena,
                        struct clr_exception *out)
{
    const struct clr_type *type = clr_type_of(clr, object);
    if (!clr_type_derives(clr, type, "System.Exception"))
        return false;
    DEFER(buffer_deinit) struct buffer text = {0};
    bool has_text =
        clr_string_text(clr, reference_in(clr, object, "_message"), MESSAGE_LIMIT, &text);
    *out = (struct clr_exception){object, arena_strdup(arena, type->name),
                                  has_text ? arena_strdup(arena, buffer_text(&text)) : NULL,
                                  reference_in(clr, object, "_innerException")};
    return true;
}

// An array of bytes, or since .NET 9 perhaps an array of objects whose first is that.
void clr_exception_frames(struct clr *clr, uint64_t object, clr_frame_vec *out)
{
    enum {
        ELEMENTS_AT = 2 * CLR_WORD,
        ENTRIES_AT = ELEMENTS_AT + 2 * CLR_WORD // after a count and the thread
    };
    struct {
        uint64_t pc, sp, method, flags;
    } entry;
    uint64_t array = reference_in(clr, object, "_stackTrace");
    const struct clr_type *type = clr_type_of(clr, array);
    if (type && type->run_count)
        array = clr_word(clr, array + ELEMENTS_AT);
    uint64_t count = MIN(clr_number(clr, array + ELEMENTS_AT, 4), (uint64_t)TRACE_LIMIT);
    count = MIN(count, clr_number(clr, array + CLR_LENGTH_AT, 4) / sizeof entry);
    for (uint64_t i = 0; i < count; i++) {
        if (clr_read_some(clr, array + ENTRIES_AT + i * sizeof entry, &entry, sizeof entry) !=
            sizeof entry)
            break;
        vec_push(out, {entry.pc, entry.sp, .method = clr_method_of(clr, entry.method)});
    }
}

bool clr_method_dispatches(const char *name)
{
    return string_starts(name, "System.Runtime.EH.") ||
           string_starts(name, "System.Runtime.StackFrameIterator.") ||
           string_starts(name, "System.Runtime.ExceptionServices.InternalCalls.") ||
           (string_starts(name, "ILStubClass.") && strstr(name, "PInvoke"));
}

struct image {
    uint64_t *words; // as it lies in memory
    size_t count;
    uint64_t base; // what pointers in it have been moved by, if they have
};

static size_t find_word(const struct image *image, uint64_t offset)
{
    for (size_t i = 2; i + 3 < image->count; i++)
        if (image->words[i] == offset || image->words[i] == image->base + offset)
            return i;
    return 0;
}

// In the runtime's table of built-in methods, each name follows its function. A pointer is found
// in its place, or in the relocation that would put it there.
static uint64_t function_named_at(const struct image *image, uint64_t name)
{
    size_t at = find_word(image, name);
    if (!at)
        return 0;
    if (image->words[at - 1] != R_X86_64_RELATIVE)
        return image->words[at - 1] - (image->words[at] == name ? 0 : image->base);
    uint64_t slot = image->words[at - 2] - CLR_WORD;
    for (size_t i = 0; i + 2 < image->count; i++)
        if (image->words[i] == slot && image->words[i + 1] == R_X86_64_RELATIVE)
            return image->words[i + 2];
    return 0;
}

// The runtime ships without symbols. But it names the method behind the "exception-count" counter,
// whose few instructions have one operand relative to the pc: `lea ..., %rax` or `mov ..., %eax`.
uint64_t clr_throw_counter(struct symbols *symbols, const struct module *runtime)
{
    static const char name[] = "GetExceptionCount";
    size_t size = MIN(runtime->end - runtime->start, (uint64_t)IMAGE_LIMIT) / PAGE * PAGE;
    SCOPED(free) uint64_t *words = xcalloc(size / CLR_WORD + 1, CLR_WORD);
    uint8_t *bytes = (uint8_t *)words;
    for (size_t at = 0, got; at < size; at += got ? got : PAGE - at % PAGE)
        got = symbols_read(symbols, runtime->start + at, bytes + at, size - at);
    const uint8_t *found = memmem(bytes, size, name, sizeof name);
    struct image image = {words, size / CLR_WORD, runtime->start};
    uint64_t function = found ? function_named_at(&image, found - bytes) : 0;
    if (!function || function > size - 2 * (size_t)GETTER_SIZE)
        return 0;
    for (uint64_t at = function; at < function + GETTER_SIZE; at++) {
        int32_t distance;
        memcpy(&distance, bytes + at + 2, sizeof distance);
        if ((bytes[at] == 0x8d || bytes[at] == 0x8b) && bytes[at + 1] == 0x05)
            return runtime->start + at + 2 + sizeof distance + distance;
    }
    return 0;
}
