// dumpobj and dumparray: one object's fields or elements.
#include "cli/prompt/sos.h"
#include "dotnet/clr_statics.h"

enum {
    TEXT_LIMIT = 16 * 1024,
    TYPE_COLUMN = 20,
    ANCESTOR_LIMIT = 256,
    ELEMENT_LIMIT = 1000,
};

static size_t size_of_element(uint32_t element)
{
    static const uint8_t sizes[] = {
        [ELEMENT_BOOLEAN] = 1, [ELEMENT_CHAR] = 2, [ELEMENT_I1] = 1,
        [ELEMENT_U1] = 1,      [ELEMENT_I2] = 2,   [ELEMENT_U2] = 2,
        [ELEMENT_I4] = 4,      [ELEMENT_U4] = 4,   [ELEMENT_R4] = 4,
    };
    return element < COUNT_OF(sizes) && sizes[element] ? sizes[element] : CLR_WORD;
}

// A structure shows as its address.
static void print_value(struct text *out, struct clr *clr, uint32_t element, uint64_t address)
{
    size_t size = size_of_element(element);
    union {
        uint64_t bits;
        float single;
        double real;
    } value = {clr_number(clr, address, size)};
    unsigned spare = 64 - 8 * (unsigned)size;
    bool is_integer = element >= ELEMENT_BOOLEAN && element <= ELEMENT_U8;
    if (element == ELEMENT_R4 || element == ELEMENT_R8)
        text_print(out, "%16f", element == ELEMENT_R4 ? value.single : value.real);
    else if (element == ELEMENT_CHAR)
        text_print(out, "%16" PRIx64, value.bits);
    else if (is_integer && element >= ELEMENT_I1 && (element - ELEMENT_I1) % 2 == 0)
        text_print(out, "%16" PRId64, (int64_t)(value.bits << spare) >> spare);
    else if (is_integer)
        text_print(out, "%16" PRIu64, value.bits);
    else
        text_print(out, "%016" PRIx64, element == ELEMENT_VALUE_TYPE ? address : value.bits);
}

static void print_static_value(struct text *out, struct clr *clr, const struct clr_type *owner,
                               const struct clr_field *field)
{
    struct clr_static_bases bases = clr_static_bases(clr, owner, NULL);
    bool is_reference = clr_field_is_reference(field);
    uint64_t base = is_reference ? bases.references : bases.values;
    if (field->data.is_thread_static || !base)
        text_print(out, "%16s", field->data.is_thread_static ? "<per thread>" : "<no information>");
    else
        print_value(out, clr, is_reference ? ELEMENT_CLASS : field->data.element,
                    base + field->data.offset);
}

static void print_field(struct text *out, struct clr *clr, const struct clr_type *owner,
                        struct clr_field *field, uint64_t object)
{
    const struct dacp_field *data = &field->data;
    const struct clr_type *type = clr_field_type(clr, field);
    const char *name = type ? type->name : "";
    size_t length = strlen(name);
    bool is_static = data->is_static || data->is_thread_static, is_cut = length > TYPE_COLUMN;
    text_print(out, "%016" PRIx64 " %8x %8x %s%*s %2d %8s ", data->type, data->token,
               data->offset + (is_static ? 0 : CLR_WORD), is_cut ? "..." : "",
               is_cut ? 0 : TYPE_COLUMN, is_cut ? name + length - (TYPE_COLUMN - 3) : name,
               data->element != ELEMENT_CLASS,
               data->is_thread_static ? "TLstatic"
               : is_static            ? "static"
                                      : "instance");
    if (is_static)
        print_static_value(out, clr, owner, field);
    else
        print_value(out, clr, data->element, object + CLR_WORD + data->offset);
    text_print(out, " %s\n", clr_field_name(clr, field));
}

// Base classes first.
static void print_fields(struct text *out, struct clr *clr, struct clr_type *type, uint64_t object)
{
    struct clr_type *line[ANCESTOR_LIMIT];
    size_t depth = 0, shown = 0;
    for (; type && depth < ANCESTOR_LIMIT; type = clr_type_parent(clr, type))
        line[depth++] = type;
    text_print(out, "Fields:\n");
    while (depth--) {
        struct clr_field *fields;
        for (size_t i = 0, count = clr_type_fields(clr, line[depth], &fields); i < count; i++) {
            if (!shown++)
                text_print(out, "%16s %8s %8s %20s %2s %8s %16s %s\n", "MT", "Field", "Offset",
                           "Type", "VT", "Attr", "Value", "Name");
            print_field(out, clr, line[depth], &fields[i], object);
        }
    }
    if (!shown)
        text_print(out, "None\n");
}

static uint32_t length_of(struct clr *clr, const struct clr_type *type, uint64_t object)
{
    return type->component_size ? (uint32_t)clr_number(clr, object + CLR_LENGTH_AT, 4) : 0;
}

static bool is_array(const struct clr *clr, const struct clr_type *type)
{
    return type->component_size && type->address != clr->globals.string && !type->data.is_free;
}

static void print_heading(struct text *out, struct clr *clr, const struct clr_type *type,
                          uint64_t object)
{
    uint32_t length = length_of(clr, type, object);
    uint64_t size = clr_size_of(type, length);
    text_print(out,
               "Name:        %s\nMethodTable: %016" PRIx64 "\nEEClass:     %016" PRIx64
               "\nSize:        %" PRIu64 "(0x%" PRIx64 ") bytes\n",
               type->name, type->address, type->data.class, size, size);
    if (is_array(clr, type)) {
        const struct clr_type *element = clr_type_element(clr, type);
        // Each dimension of a general array has its length and lower bound before the elements.
        text_print(out, "Array:       Rank %u, Number of elements %u, Type %s\n",
                   MAX((type->base_size - CLR_SMALLEST_OBJECT) / CLR_WORD, 1U), length,
                   element ? element->name : "unknown");
    } else if (type->module && type->module->path) {
        text_print(out, "File:        %s\n", type->module->path);
    }
    DEFER(buffer_deinit) struct buffer text = {0};
    if (clr_string_text(clr, object, TEXT_LIMIT, &text))
        text_print(out, "String:      %s%s\n", buffer_text(&text),
                   length > TEXT_LIMIT ? "..." : "");
}

static struct error *take_typed(struct session *session, const char *text,
                                const struct sos_option *options, struct clr **clr,
                                uint64_t *object, struct clr_type **type)
{
    TRY(sos_parse_object(session, text, options, object));
    TRY(sos_runtime(session, clr));
    TRY(clr_check_objects(*clr));
    *type = clr_type_of(*clr, *object);
    TRY(clr_check(*clr));
    return *type ? NULL : sos_no_object(*clr, *object);
}

static struct error *run_dumpobj(struct session *session, const struct prompt_call *call)
{
    bool no_fields = false;
    const struct sos_option options[] = {{"-nofields", .on = &no_fields}, {.name = "/d"}, {0}};
    struct clr *clr = NULL;
    struct clr_type *type = NULL;
    uint64_t object = 0;
    TRY(take_typed(session, call->arguments, options, &clr, &object, &type));
    print_heading(session->out, clr, type, object);
    if (!no_fields)
        print_fields(session->out, clr, type, object);
    return clr_check(clr);
}

static const struct prompt_command dumpobj_command = {
    .names = "!dumpobj !do",
    .group = PROMPT_DOTNET,
    .usage = "!dumpobj, !do [-nofields] OBJECT",
    .summary = "show an object's type and fields",
    .run = run_dumpobj,
};
REGISTER(prompt_commands, dumpobj_command);

static struct error *run_dumparray(struct session *session, const struct prompt_call *call)
{
    uint64_t start = 0, count = ELEMENT_LIMIT, object = 0;
    const struct sos_option options[] = {
        {"-start", .number = &start}, {"-length", .number = &count}, {.name = "/d"}, {0}};
    struct clr *clr = NULL;
    struct clr_type *type = NULL;
    TRY(take_typed(session, call->arguments, options, &clr, &object, &type));
    if (!is_array(clr, type))
        return error_remedy(error_new("%" PRIx64 " is a %s, not an array", object, type->name),
                            "`dumpobj` shows it");
    print_heading(session->out, clr, type, object);
    const struct clr_type *element = clr_type_element(clr, type);
    bool holds_values =
        !element || clr_type_derives(clr, clr_type_parent(clr, element), "System.ValueType");
    uint64_t length = length_of(clr, type, object), i = start;
    for (; i < length && i - start < count; i++) {
        TRY(session_check_interrupt(session));
        uint64_t at = object + type->base_size - CLR_WORD + i * type->component_size;
        uint64_t shown = holds_values ? at : clr_word(clr, at);
        if (shown)
            text_print(session->out, "[%" PRIu64 "] %016" PRIx64 "\n", i, shown);
        else
            text_print(session->out, "[%" PRIu64 "] null\n", i);
    }
    if (i < length)
        text_print(session->out, "... %s more; see -start and -length\n",
                   text_count(length - i).string);
    return NULL;
}

static const struct prompt_command dumparray_command = {
    .names = "!dumparray",
    .group = PROMPT_DOTNET,
    .usage = "!dumparray [-start N] [-length N] ARRAY",
    .summary = "list an array's references, or where its values lie",
    .run = run_dumparray,
};
REGISTER(prompt_commands, dumparray_command);
