#include "cli/prompt/sos.h"

#include "base/strings.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"

static void forget_heap(void *state)
{
    struct sos_heap *heap = state;
    reach_deinit(&heap->reach);
    graph_deinit(&heap->graph);
    clr_moment_deinit(&heap->moment);
    *heap = (struct sos_heap){0};
}

static void notice_change(void *state, struct session *session)
{
    (void)session;
    forget_heap(state);
}

static const struct session_part heap_part = {sizeof(struct sos_heap), notice_change, forget_heap};

struct error *sos_runtime(struct session *session, struct clr **out)
{
    session_state(session, &heap_part); // to hear of changes from now on
    TRY(clr_open(session->evidence->target, session->evidence->symbol_options.dac, out));
    if ((*out)->target->runs_on)
        clr_refresh(*out);
    return clr_check(*out);
}

struct error *sos_still_runtime(struct session *session, struct clr **out)
{
    TRY(sos_runtime(session, out));
    return (*out)->target->runs_on ? clr_pause(*out) : NULL;
}

struct error *sos_heap(struct session *session, struct sos_heap **out)
{
    struct sos_heap *heap = *out = session_state(session, &heap_part);
    if (heap->clr)
        return NULL;
    struct clr *clr = NULL;
    TRY(sos_runtime(session, &clr));
    struct error *err = clr_read_moment(clr, &heap->graph, &heap->moment);
    if (err) {
        forget_heap(heap);
        return err;
    }
    heap->clr = clr;
    vec_each (warning, &heap->graph.warnings)
        text_styled(session->out, TEXT_ALARM, "Warning: %s\n", *warning);
    if (clr->target->runs_on)
        target_note(clr->target, "the heap was read in a pause of %s; `.refresh` has it read again",
                    text_duration(heap->graph.pause_ns).string);
    return NULL;
}

bool sos_is_live(struct sos_heap *heap, uint32_t object)
{
    if (!heap->reach.parent)
        reach_compute(&heap->graph, &heap->reach);
    return reach_is_live(&heap->reach, object);
}

struct error *sos_no_object(const struct clr *clr, uint64_t address)
{
    return error_remedy(error_new("%" PRIx64 " is not a valid object", address), "%s",
                        clr->target->runs_on ? "objects move as the process runs: `.refresh` and "
                                               "`dumpheap` again, or work on a `hindcast dump`"
                                             : "`dumpheap -type NAME` lists objects");
}

struct error *sos_find_object(struct sos_heap *heap, uint64_t address, uint32_t *out)
{
    *out = graph_find(&heap->graph, address);
    if (*out != NO_OBJECT)
        return NULL;
    uint32_t around = graph_find_containing(&heap->graph, address);
    if (around == NO_OBJECT)
        return sos_no_object(heap->clr, address);
    return error_remedy(error_new("%" PRIx64 " is not a valid object", address),
                        "it lies inside the %s at %" PRIx64,
                        graph_type_of(&heap->graph, around)->name, heap->graph.address[around]);
}

// A plain number ends at a space, so that an option after it is not read as a subtraction.
static struct error *take_address(struct session *session, const char **cursor, uint64_t *out)
{
    char *end;
    *out = strtoull(*cursor, &end, 16);
    if (!isxdigit((unsigned char)**cursor) ||
        (*end && !(isspace((unsigned char)*end) && *skip_spaces(end) != '+')))
        return masm_take(session, cursor, out);
    *cursor = skip_spaces(end);
    return NULL;
}

// A word, or words in double quotes. A type's name may have spaces between its < and >.
static char *take_text(const char **cursor)
{
    const char *start = *cursor, *end = start;
    bool is_quoted = *start == '"';
    if (is_quoted)
        end = strchrnul(++start, '"');
    for (int depth = 0; !is_quoted && *end; end++) {
        if (isspace((unsigned char)*end) && (depth <= 0 || *skip_spaces(end) == '-'))
            break;
        depth += (*end == '<') - (*end == '>');
    }
    *cursor = skip_spaces(end + (is_quoted && *end));
    return xasprintf("%.*s", (int)(end - start), start);
}

static struct error *take_value(struct session *session, const char **cursor,
                                const struct sos_option *option)
{
    const char *start = *cursor;
    if (option->on)
        *option->on = true;
    if (!option->address && !option->number && !option->text)
        return NULL;
    if (!*start)
        return session_error_at(session, start, "%s needs a value", option->name);
    if (option->address)
        return take_address(session, cursor, option->address);
    SCOPED(free) char *word = take_text(cursor);
    if (option->number)
        return string_to_u64(word, option->number)
                   ? NULL
                   : session_error_at(session, start, "expected a decimal number");
    free(*option->text);
    *option->text = TAKE(word);
    return NULL;
}

struct error *sos_parse(struct session *session, const char *text, const struct sos_option *options,
                        uint64_t *addresses, size_t count)
{
    for (size_t taken = 0; *text;) {
        const struct sos_option *option = options;
        while (option->name && !take_word(&text, option->name))
            option++;
        if (option->name)
            TRY(take_value(session, &text, option));
        else if (*text == '-')
            return error_remedy(session_error_at(session, text, "unknown option"),
                                "`help COMMAND` lists the options");
        else if (taken == count)
            return session_expect_end(session, text);
        else
            TRY(take_address(session, &text, &addresses[taken++]));
    }
    return NULL;
}

struct error *sos_parse_object(struct session *session, const char *text,
                               const struct sos_option *options, uint64_t *address)
{
    *address = 0;
    TRY(sos_parse(session, text, options, address, 1));
    return *address
               ? NULL
               : session_error_at(session, text + strlen(text), "expected an object's address");
}
