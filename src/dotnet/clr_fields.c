#include <inttypes.h>

#include "base/strings.h"
#include "base/unicode.h"
#include "dotnet/clr_types.h"

enum {
    FIELD_NAME_LIMIT = 512,
    FIELD_TOKENS = 0x04000000,
    DEPTH_LIMIT = 64, // of base classes, and of structures within structures
};

static struct dacp_type_fields count_fields(struct clr *clr, uint64_t type)
{
    struct dacp_type_fields counts = {0};
    if (type)
        DAC_CALL(clr->dac, clr->sos, SOS_TYPE_FIELDS, DAC_VALUE(type), DAC_OUT(&counts));
    return counts;
}

// Every runtime since .NET 8 lays these out alike. The DAC would also look up each field's type,
// which is slow, and goes astray in a process that is loading types meanwhile.
struct field_record {
    uint64_t owner;
    uint32_t row : 24, is_static : 1, is_thread_static : 1, : 6;
    uint32_t offset : 27, element : 5;
};

static void read_fields(struct clr *clr, struct clr_type *type)
{
    struct dacp_type_fields own = count_fields(clr, type->address);
    size_t inherited = count_fields(clr, type->data.parent).instance_count;
    size_t count = own.instance_count - MIN(inherited, own.instance_count) + own.static_count;
    type->fields = arena_alloc(&clr->arena, count + 1, sizeof *type->fields);
    SCOPED(free) struct field_record *records = xcalloc(count + 1, sizeof *records);
    type->field_count =
        clr_read_some(clr, own.first, records, count * sizeof *records) / sizeof *records;
    for (size_t i = 0; i < type->field_count; i++) {
        type->fields[i].address = own.first + i * sizeof *records;
        type->fields[i].data = (struct dacp_field){
            .element = records[i].element,
            .token = FIELD_TOKENS | records[i].row,
            .owner = records[i].owner,
            .offset = records[i].offset,
            .is_thread_static = records[i].is_thread_static,
            .is_static = records[i].is_static,
        };
    }
}

struct clr_type *clr_field_type(struct clr *clr, struct clr_field *field)
{
    struct dacp_field data;
    if (!field->has_type &&
        DAC_CALL(clr->dac, clr->sos, SOS_FIELD, DAC_VALUE(field->address), DAC_OUT(&data)))
        field->data.type = data.type;
    field->has_type = true;
    return clr_type_named(clr, field->data.type);
}

size_t clr_type_fields(struct clr *clr, struct clr_type *type, struct clr_field **out)
{
    if (!type->has_fields && clr_type_describe(clr, type) && !type->data.is_free)
        read_fields(clr, type);
    type->has_fields = true;
    *out = type->fields;
    return type->field_count;
}

static uint64_t metadata_of(struct clr *clr, struct clr_module *module)
{
    uint64_t object = 0;
    if (module && !dac_holds(clr->dac, module->metadata) &&
        DAC_CALL(clr->dac, clr->sos, SOS_MODULE_OBJECT, DAC_VALUE(module->address),
                 DAC_OBJECT(&object)))
        module->metadata = dac_query(clr->dac, object, &iid_metadata);
    return module ? module->metadata : 0;
}

const char *clr_field_name(struct clr *clr, struct clr_field *field)
{
    if (field->name)
        return field->name;
    const struct clr_type *owner = clr_type_named(clr, field->data.owner);
    uint16_t units[FIELD_NAME_LIMIT];
    DAC_CALL(clr->dac, metadata_of(clr, owner ? owner->module : NULL), METADATA_FIELD,
             DAC_VALUE(field->data.token), DAC_UNWANTED, DAC_OUT(&units),
             DAC_VALUE(COUNT_OF(units)), DAC_UNWANTED, DAC_UNWANTED, DAC_UNWANTED, DAC_UNWANTED,
             DAC_UNWANTED, DAC_UNWANTED, DAC_UNWANTED);
    DEFER(buffer_deinit) struct buffer name = {0};
    utf16_append(&name, units, COUNT_OF(units));
    field->name = name.data[0] ? arena_strdup(&clr->arena, name.data)
                               : arena_printf(&clr->arena, "<field %x>", field->data.token);
    return field->name;
}

const char *clr_field_label(struct clr *clr, struct clr_field *field)
{
    const char *name = clr_field_name(clr, field), *end = strchr(name, '>');
    bool is_wrapped = name[0] == '<' && end && end > name + 1 &&
                      (string_equal(end, ">k__BackingField") || string_equal(end, ">P") ||
                       string_starts(end, ">5__"));
    return is_wrapped ? arena_strndup(&clr->arena, name + 1, end - name - 1) : name;
}

static struct clr_field *find_field(struct clr *clr, struct clr_type *type, const char *name,
                                    bool loosely)
{
    for (int depth = 0; type && depth < DEPTH_LIMIT; depth++, type = clr_type_parent(clr, type)) {
        struct clr_field *fields;
        for (size_t i = 0, count = clr_type_fields(clr, type, &fields); i < count; i++)
            if (!fields[i].data.is_static &&
                (loosely ? wildcard_match(name, clr_field_label(clr, &fields[i]), true)
                         : !strcmp(clr_field_name(clr, &fields[i]), name)))
                return &fields[i];
    }
    return NULL;
}

struct clr_field *clr_field_named(struct clr *clr, struct clr_type *type, const char *name)
{
    return find_field(clr, type, name, false);
}

// `fields` is where those of an object or a structure of that type begin.
static bool read_integer(struct clr *clr, struct clr_type *type, uint64_t fields, const char *path,
                         int64_t *out)
{
    SCOPED(free) char *name = xasprintf("%.*s", (int)strcspn(path, "."), path);
    struct clr_field *field = find_field(clr, type, name, true);
    if (!field)
        return false;
    uint64_t address = fields + field->data.offset;
    unsigned element = field->data.element;
    const char *rest = strchr(path, '.');
    if (rest && element == ELEMENT_VALUE_TYPE)
        return read_integer(clr, clr_field_type(clr, field), address, rest + 1, out);
    if (rest)
        return element == ELEMENT_CLASS &&
               clr_field_integer(clr, clr_word(clr, address), rest + 1, out);
    *out = element <= ELEMENT_U4 ? (int32_t)clr_number(clr, address, sizeof(int32_t))
                                 : (int64_t)clr_word(clr, address);
    return element >= ELEMENT_I4 && element <= ELEMENT_U8;
}

bool clr_field_integer(struct clr *clr, uint64_t object, const char *path, int64_t *out)
{
    return read_integer(clr, clr_type_of(clr, object), object + CLR_WORD, path, out);
}

uint64_t clr_field_address(struct clr *clr, uint64_t object, const char *name)
{
    const struct clr_field *field = clr_field_named(clr, clr_type_of(clr, object), name);
    return field ? object + CLR_WORD + field->data.offset : 0;
}

// The reference or structure that starts last at or before `offset`.
static struct clr_field *field_around(struct clr *clr, struct clr_type *type, uint64_t offset)
{
    struct clr_field *best = NULL, *fields;
    for (int depth = 0; type && depth < DEPTH_LIMIT; depth++, type = clr_type_parent(clr, type)) {
        for (size_t i = 0, count = clr_type_fields(clr, type, &fields); i < count; i++) {
            const struct dacp_field *data = &fields[i].data;
            if (!data->is_static && data->offset <= offset &&
                (data->element == ELEMENT_VALUE_TYPE ||
                 (data->element == ELEMENT_CLASS && data->offset == offset)) &&
                (!best || data->offset > best->data.offset))
                best = &fields[i];
        }
    }
    return best;
}

bool clr_slot_name(struct clr *clr, struct clr_type *type, uint64_t offset, struct buffer *out)
{
    size_t start = out->size;
    if (type->component_size) {
        offset -= type->base_size - CLR_WORD;
        buffer_printf(out, "[%" PRIu64 "]", offset / type->component_size);
        offset %= type->component_size;
        type = clr_type_element(clr, type);
        if (!clr_type_derives(clr, type ? clr_type_parent(clr, type) : NULL, "System.ValueType"))
            return true;
    } else {
        offset -= CLR_WORD;
    }
    for (int depth = 0; type && depth < DEPTH_LIMIT; depth++) {
        struct clr_field *field = field_around(clr, type, offset);
        if (!field)
            break;
        buffer_printf(out, "%s%s", out->size > start ? "." : "", clr_field_label(clr, field));
        offset -= field->data.offset;
        type = field->data.element == ELEMENT_CLASS ? NULL : clr_field_type(clr, field);
    }
    return out->size > start;
}

bool clr_string_text(struct clr *clr, uint64_t object, size_t limit, struct buffer *out)
{
    if (clr_strip_marks(clr_word(clr, object)) != clr->globals.string)
        return false;
    size_t count = MIN(clr_number(clr, object + CLR_LENGTH_AT, sizeof(uint32_t)), limit);
    SCOPED(free) uint16_t *units = xcalloc(count + 1, sizeof *units);
    size_t got = clr_read_some(clr, object + CLR_LETTERS_AT, units, count * sizeof *units);
    utf16_append(out, units, got / sizeof *units);
    return true;
}
