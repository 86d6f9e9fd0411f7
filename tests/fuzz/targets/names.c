// The names of symbols and types, in each tool's spelling.
#include "format/type_name.h"
#include "fuzz/fuzz.h"
#include "symbols/demangle.h"
#include "symbols/msvc_names.h"
#include "threads/rule_pattern.h"

FUZZ_TARGET(names)
{
    SCOPED(free) char *name = fuzz_string(data, size);
    DEFER(arena_deinit) struct arena arena = {0};
    DEFER(buffer_deinit) struct buffer text = {0};
    demangle(name, &text);
    text_print(fuzz_text(), "%s\n", buffer_text(&text));
    text_print(fuzz_text(), "%s\n", msvc_readable(&arena, name, size % 2));
    type_name_flags(type_name_normalise(name, &text));
    rule_name_of_frame(&arena, &(struct frame){.function = name, .module = name, .file = name});
    struct json json = fuzz_json_begin();
    json_string(&json, "name", name);
    fuzz_json_end(&json);
}
