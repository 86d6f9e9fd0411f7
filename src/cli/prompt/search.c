// s.
#include <inttypes.h>

#include "cli/prompt/layout.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"

enum {
    PAGE = 4096,
    LONGEST_PATTERN = 256,
    SHOWN_BYTES = 16,
};

static const struct search_form {
    const char *name, *dump;
    unsigned size;
    bool is_text;
} forms[] = {
    {"-b", "db", 1, false}, {"-w", "dw", 2, false}, {"-d", "dd", 4, false},
    {"-q", "dq", 8, false}, {"-a", "db", 1, true},  {"-u", "db", 2, true},
};

static void append_item(struct buffer *pattern, uint64_t value, unsigned size)
{
    for (unsigned i = 0; i < size; i++)
        buffer_putc(pattern, (char)(value >> 8 * i));
}

static struct error *take_pattern(struct session *session, const struct search_form *form,
                                  const char *text, struct buffer *pattern)
{
    const char *start = text, *end = *text == '"' ? strrchr(text + 1, '"') : NULL;
    if (form->is_text && end) {
        TRY(session_expect_end(session, end + 1));
        while (++text < end)
            append_item(pattern, (unsigned char)*text, form->size);
    }
    for (uint64_t value; !form->is_text && *text; text += strspn(text, ", ")) {
        TRY(masm_take(session, &text, &value));
        append_item(pattern, value, form->size);
    }
    if (!pattern->size || pattern->size > LONGEST_PATTERN)
        return session_error_at(session, start, "expected %s of 1 to %d bytes",
                                form->is_text ? "a text in quotes" : "numbers", LONGEST_PATTERN);
    return NULL;
}

static struct error *show_match(struct session *session, const struct search_form *form,
                                uint64_t address)
{
    unsigned size = form->is_text ? 1 : form->size;
    SCOPED(free)
    char *dump = xasprintf("%s 0x%" PRIx64 " L%x", form->dump, address, SHOWN_BYTES / size);
    return session_execute(session, dump, session->out);
}

// Page by page, since any of them may be missing.
static struct error *search(struct session *session, const struct search_form *form,
                            const struct buffer *pattern, uint64_t start, uint64_t size,
                            size_t *matches)
{
    uint8_t bytes[PAGE + LONGEST_PATTERN];
    for (uint64_t step; size; start += step, size -= step) {
        TRY(session_check_interrupt(session));
        step = MIN(size, PAGE - start % PAGE);
        size_t known = target_read_some(session->evidence->target, start, bytes,
                                        MIN(size, step + pattern->size - 1));
        for (const uint8_t *at = bytes;
             (at = memmem(at, known - (size_t)(at - bytes), pattern->data, pattern->size)); at++) {
            TRY(show_match(session, form, start + (uint64_t)(at - bytes)));
            ++*matches;
        }
    }
    return NULL;
}

static struct error *run_search(struct session *session, const struct prompt_call *call)
{
    TRY(session_need_memory(session));
    const char *text = call->arguments;
    const struct search_form *form = forms;
    for (size_t i = 0; i < COUNT_OF(forms) && text == call->arguments; i++)
        if (take_word(&text, forms[i].name))
            form = &forms[i];
    unsigned item = form->is_text ? 1 : form->size;
    struct address_range range = {0};
    const char *range_text = text;
    TRY(masm_take_range(session, &text, item, &range));
    if (!range.count)
        return error_remedy(session_error_at(session, range_text, "expected a range"),
                            "for example `s -a @rsp L1000 \"key\"`");
    DEFER(buffer_deinit) struct buffer pattern = {0};
    TRY(take_pattern(session, form, skip_spaces(text), &pattern));
    uint64_t end = range.start + MIN(range.count, (UINT64_MAX - range.start) / item) * item;
    size_t matches = 0;
    vec_each (region, &session->evidence->target->regions) {
        uint64_t start = MAX(region->start, range.start);
        if (start < MIN(region->end, end))
            TRY(search(session, form, &pattern, start, MIN(region->end, end) - start, &matches));
    }
    if (!session->evidence->target->regions.count)
        TRY(search(session, form, &pattern, range.start, end - range.start, &matches));
    if (!matches)
        text_styled(session->out, TEXT_FAINT, "(not found)\n");
    return NULL;
}

static const struct prompt_command search_command = {
    .names = "s",
    .group = PROMPT_MEMORY,
    .usage = "s [-b|-w|-d|-q|-a|-u] RANGE PATTERN",
    .summary = "search memory for numbers or a text",
    .details = "  -b -w -d -q  numbers of 1, 2, 4 or 8 bytes\n"
               "  -a -u        a \"text\" of 8-bit or 16-bit characters\n"
               "Memory that the target lacks is passed over. All of it is `0 L?7fffffffffff`.\n",
    .run = run_search,
};
REGISTER(prompt_commands, search_command);
