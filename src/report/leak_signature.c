#include "report/leak.h"
#include "threads/signature.h"

const char *leak_signature(const struct leak *leak, struct arena *arena)
{
    if (!verdict_is_leak(leak->verdict))
        return NULL;
    DEFER(buffer_deinit) struct buffer words = {0};
    enum leak_cause cause = leak->reasons.items->cause;
    buffer_printf(&words, "%s\n", leak_cause_name(cause));
    if (cause == CAUSE_OBJECTS && leak->suspects.count)
        buffer_printf(&words, "%s\n", leak->suspects.items->type.name);
    return arena_strdup(arena, signature_of(verdict_name(leak->verdict), &words).text);
}
