// The layouts are those of pcHeader and _func in Go's runtime package.
#include "symbols/go_table.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1

struct function {
    uint64_t start, end;
    uint32_t name, frame_sizes, files, lines, unit; // offsets into the other tables
};

static struct cursor rest_from(const struct cursor *data, uint64_t offset)
{
    return cursor_slice(data, offset, data->size - offset);
}

struct go_table go_table_of(const struct elf_file *binary)
{
    struct cursor c = elf_file_section_bytes(binary, ".gopclntab");
    if (c.failed)
        c = elf_file_section_bytes(binary, ".data.rel.ro.gopclntab");
    struct go_table go = {0};
    uint32_t magic = cursor_le32(&c);
    cursor_le16(&c);
    go.instruction_size = cursor_u8(&c);
    size_t word = cursor_u8(&c);
    uint64_t count = cursor_uint(&c, word);
    cursor_uint(&c, word); // the number of files
    go.text = cursor_uint(&c, word);
    struct cursor *parts[] = {&go.names, &go.units, &go.files, &go.values, &go.functions};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        *parts[i] = rest_from(&c, cursor_uint(&c, word));
    if (c.failed || (magic != MAGIC_1_18 && magic != MAGIC_1_20) ||
        count >= cursor_left(&go.functions) / 8)
        return (struct go_table){0};
    GElf_Shdr text;
    if (!go.text && gelf_getshdr(elf_file_section(binary, ".text"), &text))
        go.text = text.sh_addr; // the field was left to a relocation
    go.count = count;
    return go;
}

static bool read_function(const struct go_table *go, uint64_t index, struct function *out)
{
    struct cursor row = rest_from(&go->functions, index * 8);
    out->start = go->text + cursor_le32(&row);
    struct cursor record = rest_from(&go->functions, cursor_le32(&row));
    out->end = go->text + cursor_le32(&row);
    cursor_le32(&record); // the entry again
    out->name = cursor_le32(&record);
    cursor_le64(&record); // the arguments' size, and the place of deferreturn
    out->frame_sizes = cursor_le32(&record);
    out->files = cursor_le32(&record);
    out->lines = cursor_le32(&record);
    cursor_le32(&record); // the number of further tables
    out->unit = cursor_le32(&record);
    return !row.failed && !record.failed && out->start <= out->end;
}

static bool find_function(const struct go_table *go, uint64_t address, struct function *out)
{
    for (uint64_t low = 0, high = go->count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if (!read_function(go, middle, out))
            return false;
        if (address < out->start)
            high = middle;
        else if (address >= out->end)
            low = middle + 1;
        else
            return true;
    }
    return false;
}

// A table is a run of pairs: a zigzag change of value, then the length of code that it holds for.
static bool value_at(const struct go_table *go, uint32_t table, uint64_t start, uint64_t address,
                     uint32_t *out)
{
    struct cursor c = rest_from(&go->values, table);
    uint32_t value = UINT32_MAX;
    for (uint64_t end = start; table;) {
        uint32_t change = (uint32_t)cursor_uleb(&c);
        if (!change && end != start)
            break;
        value += change & 1 ? ~(change >> 1) : change >> 1;
        end += cursor_uleb(&c) * go->instruction_size;
        if (c.failed)
            break;
        if (address < end) {
            *out = value;
            return value <= INT32_MAX;
        }
    }
    return false;
}

static const char *string_at(const struct cursor *strings, uint32_t offset)
{
    struct cursor c = rest_from(strings, offset);
    const char *text = cursor_string(&c);
    return *text ? text : NULL;
}

void go_table_add_symbols(const struct go_table *go, uint64_t bias, struct symbol_table *table)
{
    struct function function;
    for (uint64_t i = 0; i < go->count && read_function(go, i, &function); i++) {
        const char *name = string_at(&go->names, function.name);
        // Only Go's own functions have frame sizes. C code that is linked among them has none.
        if (name && function.frame_sizes)
            vec_push(&table->symbols,
                     {bias + function.start, name, (uint32_t)(function.end - function.start),
                      .is_function = true, .is_verbatim = true});
    }
}

void go_table_add_frame(const struct go_table *go, uint64_t address, frame_vec *frames)
{
    struct function function;
    uint32_t file, line;
    if (!find_function(go, address, &function) ||
        !value_at(go, function.files, function.start, address, &file) ||
        !value_at(go, function.lines, function.start, address, &line))
        return;
    struct cursor entry = rest_from(&go->units, ((uint64_t)function.unit + file) * 4);
    const char *path = string_at(&go->files, cursor_le32(&entry));
    if (path && !entry.failed)
        vec_push(frames, {.file = path, .line = line});
}

bool go_table_frame_size(const struct go_table *go, uint64_t address, uint64_t *out)
{
    struct function function;
    uint32_t size;
    if (!find_function(go, address, &function) ||
        !value_at(go, function.frame_sizes, function.start, address, &size))
        return false;
    *out = size;
    return true;
}
