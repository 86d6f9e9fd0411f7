#include "format/listing/listing.h"

#include "base/decode.h"
#include "format/listing/paste.h"
#include "format/listing/reader.h"

void listing_parse(const void *data, size_t size, listing_demangler *demangler, struct arena *arena,
                   struct listing *out)
{
    // SOS prints its frames in WinDbg's columns, so it is asked first.
    static const struct rule *const tables[] = {
        goroutine_rules, gdb_rules,         eu_stack_rules, lldb_rules,   jstack_rules,
        dotnet_rules,    windbg_fact_rules, windbg_rules,   pstack_rules,
    };
    *out = (struct listing){0};
    if (!size || !decode_is_text(data, size))
        return;
    DEFER(buffer_deinit) struct buffer text = {0};
    decode_text(data, size, &text);
    paste_repair(&text);

    struct reader reader = {.arena = arena, .demangler = demangler, .out = out};
    records_read(text.data, tables, COUNT_OF(tables), &reader);
    reader_finish(&reader);
    string_map_deinit(&reader.strings);
    string_map_deinit(&reader.facts);
    vec_deinit(&reader.entries);
    vec_deinit(&reader.echoes);
    vec_deinit(&reader.monitors);
    vec_deinit(&reader.frames);
    vec_deinit(&reader.stack_pointers);
    vec_deinit(&reader.held);
}

void listing_deinit(struct listing *listing)
{
    vec_deinit(&listing->threads);
    vec_deinit(&listing->notes);
}
