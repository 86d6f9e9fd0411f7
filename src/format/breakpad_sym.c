#include "format/breakpad_sym.h"

#include <ctype.h>

#include "format/ordered.h"

enum {
    DEEPEST_INLINE = 64,
    LONGEST_RULES = 1 << 16,
    WIN_TYPE_FPO = 0,
    WIN_TYPE_FRAME_DATA = 4,
};

static struct cursor next_line(struct cursor *text)
{
    size_t left = cursor_left(text);
    const uint8_t *start = text->data + text->pos, *end = memchr(start, '\n', left);
    size_t size = end ? (size_t)(end - start) : left;
    text->pos += size + (end != NULL);
    while (size && isspace(start[size - 1]))
        size--;
    return cursor_over(start, size);
}

static bool accept(struct cursor *line, const char *word)
{
    size_t size = strlen(word);
    if (cursor_left(line) < size || memcmp(line->data + line->pos, word, size))
        return false;
    line->pos += size;
    return true;
}

static uint32_t number(struct cursor *line, unsigned base)
{
    uint64_t value = 0;
    size_t start = line->pos;
    for (; cursor_left(line) && value <= UINT32_MAX; line->pos++) {
        int c = line->data[line->pos];
        if (base == 16 ? !isxdigit(c) : !isdigit(c))
            break;
        value = value * base + (isdigit(c) ? c - '0' : (c | 0x20) - 'a' + 10);
    }
    if (line->pos == start || value > UINT32_MAX || (cursor_left(line) && !accept(line, " ")))
        line->failed = true;
    return (uint32_t)value;
}

static char *rest_of(struct sym_file *sym, const struct cursor *line)
{
    return arena_strndup(&sym->arena, (const char *)line->data + line->pos, cursor_left(line));
}

static struct cursor word(struct cursor *line)
{
    size_t start = line->pos, size = 0;
    while (cursor_left(line) && cursor_u8(line) != ' ')
        size++;
    return cursor_slice(line, start, size);
}

bool sym_read_id(struct cursor text, char *id, size_t size)
{
    struct cursor line = next_line(&text);
    if (!accept(&line, "MODULE "))
        return false;
    word(&line); // the system
    word(&line); // the processor
    struct cursor found = word(&line);
    if (!found.size || found.size >= size)
        return false;
    cursor_read(&found, id, found.size);
    id[found.size] = '\0';
    return true;
}

static void read_symbol(struct sym_file *sym, struct cursor *line, size_t body, bool has_size)
{
    accept(line, "m ");
    struct sym_record record = {.rva = number(line, 16), .body = body};
    record.size = has_size ? number(line, 16) : 0;
    number(line, 16);
    record.name = rest_of(sym, line);
    if (!line->failed)
        vec_push(has_size ? &sym->functions : &sym->publics, record);
}

static void read_numbered(struct sym_file *sym, struct cursor *line, struct map *names)
{
    uint32_t key = number(line, 10);
    if (!line->failed)
        map_slot(names, key)->pointer = rest_of(sym, line);
}

static void read_frame_data(struct sym_file *sym, struct cursor *line)
{
    uint32_t type = number(line, 16);
    struct frame_data data = {.rva = number(line, 16)};
    data.size = number(line, 16);
    data.prologue = number(line, 16);
    word(line); // the epilogue's size
    data.parameters = number(line, 16);
    data.saved_registers = number(line, 16);
    data.locals = number(line, 16);
    word(line); // the most that it pushes
    if (number(line, 16))
        data.program = rest_of(sym, line);
    else
        data.saves_ebp = number(line, 16);
    if (!line->failed && (type == WIN_TYPE_FPO || type == WIN_TYPE_FRAME_DATA))
        vec_push(&sym->frames, data);
}

static void read_cfi_start(struct sym_file *sym, struct cursor *line)
{
    struct sym_record record = {.rva = number(line, 16)};
    record.size = number(line, 16);
    record.body = (size_t)(line->data - sym->text.data) + line->pos;
    if (!line->failed)
        vec_push(&sym->cfi, record);
}

void sym_parse(struct cursor text, struct sym_file *out)
{
    *out = (struct sym_file){.text = text};
    while (cursor_left(&text)) {
        struct cursor line = next_line(&text);
        if (!line.size || !isupper(line.data[0]))
            continue;
        if (accept(&line, "FUNC "))
            read_symbol(out, &line, text.pos, true);
        else if (accept(&line, "PUBLIC "))
            read_symbol(out, &line, text.pos, false);
        else if (accept(&line, "FILE "))
            read_numbered(out, &line, &out->files);
        else if (accept(&line, "INLINE_ORIGIN "))
            read_numbered(out, &line, &out->origins);
        else if (accept(&line, "STACK WIN "))
            read_frame_data(out, &line);
        else if (accept(&line, "STACK CFI INIT "))
            read_cfi_start(out, &line);
        out->bad_lines += line.failed;
    }
    vec_sort(&out->functions, ordered_compare);
    vec_sort(&out->publics, ordered_compare);
    vec_sort(&out->cfi, ordered_compare);
    frame_data_sort(&out->frames);
}

void sym_deinit(struct sym_file *sym)
{
    vec_deinit(&sym->functions);
    vec_deinit(&sym->publics);
    vec_deinit(&sym->cfi);
    vec_deinit(&sym->frames);
    map_deinit(&sym->files);
    map_deinit(&sym->origins);
    arena_deinit(&sym->arena);
}

bool sym_may_be_code(const struct sym_file *sym, uint32_t rva)
{
    if (ORDERED_COVERING(&sym->functions, rva) || ORDERED_COVERING(&sym->cfi, rva))
        return true;
    size_t publics = ORDERED_UP_TO(&sym->publics, rva);
    size_t functions = ORDERED_UP_TO(&sym->functions, rva);
    return publics && (!functions || sym->publics.items[publics - 1].rva >
                                         sym->functions.items[functions - 1].rva);
}

static bool read_range_covers(struct cursor *line, uint32_t rva)
{
    uint32_t start = number(line, 16), size = number(line, 16);
    return !line->failed && rva - start < size;
}

// `levels` holds the function, then what is inlined at each depth.
static void read_inline(const struct sym_file *sym, struct cursor line, uint32_t rva,
                        struct frame *levels, size_t *count)
{
    uint32_t depth = number(&line, 10), call_line = number(&line, 10);
    uint32_t file = number(&line, 10), origin = number(&line, 10);
    while (cursor_left(&line) && depth + 1 == *count && *count < DEEPEST_INLINE) {
        if (read_range_covers(&line, rva)) {
            levels[depth].file = map_get(&sym->files, file);
            levels[depth].line = call_line;
            levels[(*count)++].function = map_get(&sym->origins, origin);
        }
    }
}

void sym_find_frames(const struct sym_file *sym, uint32_t rva, sym_frame_vec *frames)
{
    const struct sym_record *function = ORDERED_COVERING(&sym->functions, rva);
    if (!function)
        return;
    struct frame levels[DEEPEST_INLINE] = {{.function = function->name}}, place = {0};
    size_t count = 1;
    struct cursor text = sym->text;
    for (cursor_seek(&text, function->body); cursor_left(&text);) {
        struct cursor line = next_line(&text);
        if (accept(&line, "INLINE ")) {
            read_inline(sym, line, rva, levels, &count);
        } else if (read_range_covers(&line, rva)) {
            place.line = number(&line, 10);
            place.file = map_get(&sym->files, number(&line, 10));
        } else if (line.failed && !(line.size && line.data[0] == 'I')) { // not INLINE_ORIGIN
            break;
        }
    }
    levels[count - 1].file = place.file;
    levels[count - 1].line = place.line;
    while (count)
        vec_push(frames, levels[--count]);
}

bool sym_find_cfi(const struct sym_file *sym, uint32_t rva, struct buffer *rules)
{
    const struct sym_record *start = ORDERED_COVERING(&sym->cfi, rva);
    if (!start)
        return false;
    struct cursor text = sym->text;
    cursor_seek(&text, start->body);
    struct cursor line = next_line(&text);
    do {
        if (rules->size + line.size > LONGEST_RULES)
            return false;
        buffer_append(rules, line.data + line.pos, cursor_left(&line));
        buffer_putc(rules, ' ');
        line = next_line(&text);
    } while (accept(&line, "STACK CFI ") && number(&line, 16) <= rva && !line.failed);
    return true;
}
