#include "format/type_table.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/decode.h"
#include "base/strings.h"
#include "format/type_name.h"

#define DIGITS "0123456789"
#define BLANKS " \t"

enum {
    RECOGNISE_BYTES = 256 << 10, // from each end
    SHORTEST_METHOD_TABLE = 6,
    MOST_GROUPS = 12,
    MOST_TABLES = 1000, // a verdict keeps a total for each type in each
    SMALLEST_OBJECT = 12,
    UNLISTED_NODES = 5000, // a gcdump's total counts its roots too
};

enum layout {
    LAYOUT_NONE, // dumpheap's rows are understood without their heading too
    LAYOUT_DUMPHEAP,
    LAYOUT_GCDUMP,
};

struct row {
    uint64_t method_table, count, bytes;
    const char *name, *module;
};

struct parser {
    type_tables *out;
    size_t line;
    const char *command; // the debugger command that the table answers, or ""
    enum layout layout;
    size_t margin;       // what a logger put before each line
    size_t first_column; // where the first number ends
    uint64_t stated_bytes, stated_count;
    VEC(struct row) rows;
    struct arena arena;
};

// A run of digits with a culture's group marks. Where the mark is a space, a number has several.
struct group {
    const char *start, *end;
};

static void parser_deinit(struct parser *parser)
{
    vec_deinit(&parser->rows);
    arena_deinit(&parser->arena);
}

static size_t digits_length(const char *at)
{
    const char *end = at;
    while (isdigit((unsigned char)*end)) {
        end += strspn(end, DIGITS);
        size_t mark = string_starts(end, "’") ? strlen("’") : *end && strchr(",.'", *end);
        if (isdigit((unsigned char)end[mark]))
            end += mark;
    }
    return *end && !strchr(BLANKS, *end) ? 0 : end - at;
}

static size_t read_groups(const char **at, struct group *groups)
{
    size_t count = 0;
    for (size_t length; count < MOST_GROUPS; *at += length) {
        *at += strspn(*at, BLANKS);
        if (!(length = digits_length(*at)))
            break;
        groups[count++] = (struct group){*at, *at + length};
    }
    return count;
}

static bool join_groups(const struct group *groups, size_t count, uint64_t *out)
{
    *out = 0;
    for (size_t i = 0; i < count; i++) {
        ptrdiff_t length = groups[i].end - groups[i].start;
        bool fits = i ? length == 3 && groups[i].start == groups[i - 1].end + 1
                      : count == 1 || (length <= 3 && *groups[i].start != '0');
        if (!fits)
            return false;
        for (const char *at = groups[i].start; at < groups[i].end; at++)
            if (isdigit((unsigned char)*at))
                *out = *out * 10 + (uint64_t)(*at - '0');
    }
    return count > 0;
}

// Returns in how many ways the groups make two numbers. The heading's column settles a tie.
static size_t split_groups(const struct parser *parser, const char *line,
                           const struct group *groups, size_t count, uint64_t *numbers)
{
    size_t ways = 0;
    for (size_t split = 1; split < count; split++) {
        uint64_t first, second;
        if (!join_groups(groups, split, &first) ||
            !join_groups(groups + split, count - split, &second) ||
            (count > 2 && parser->layout != LAYOUT_GCDUMP && second / SMALLEST_OBJECT < first))
            continue;
        numbers[0] = first;
        numbers[1] = second;
        if ((size_t)(groups[split - 1].end - line) == parser->first_column)
            return 1;
        ways++;
    }
    return ways;
}

// Steps over the first word that could be a method table.
static bool read_method_table(const char **at, uint64_t *out)
{
    while (*(*at += strspn(*at, BLANKS))) {
        const char *word = *at + (string_starts(*at, "0x") ? 2 : 0);
        *at += strcspn(*at, BLANKS);
        size_t length = strspn(word, DIGITS "abcdefABCDEF`");
        if (word + length != *at || length < SHORTEST_METHOD_TABLE)
            continue;
        char *end;
        *out = strtoull(word, &end, 16);
        if (*end == '`')
            *out = *out << 32 | strtoull(end + 1, NULL, 16);
        return true;
    }
    return false;
}

// "System.String  [System.Private.CoreLib.dll]"
static void split_module(struct row *row, char *name)
{
    char *bracket = strrchr(name, '[');
    if (!bracket || bracket == name || !strchr(BLANKS, bracket[-1]) || !string_ends(name, "]"))
        return;
    row->module = bracket + 1;
    name[strlen(name) - 1] = '\0';
    while (bracket > name && strchr(BLANKS, bracket[-1]))
        *--bracket = '\0';
}

// A console breaks long names across lines.
static void continue_name(struct parser *parser, const char *line)
{
    if (!parser->rows.count)
        return;
    struct row *row = vec_last(&parser->rows);
    int open = 0;
    for (const char *at = row->name; *at; at++)
        open += (*at == '[' || *at == '<') - (*at == ']' || (*at == '>' && at[1] != ' '));
    if (open > 0 && strlen(row->name) < 4096)
        row->name = arena_printf(&parser->arena, "%s%s", row->name, line);
}

static struct error *take_row(struct parser *parser, const char *line)
{
    bool is_gcdump = parser->layout == LAYOUT_GCDUMP;
    const char *at = line + (is_gcdump ? MIN(parser->margin, strlen(line)) : 0);
    struct row row = {0};
    struct group groups[MOST_GROUPS];
    size_t count =
        is_gcdump || read_method_table(&at, &row.method_table) ? read_groups(&at, groups) : 0;
    if (count < 2 || !*at) {
        continue_name(parser, line);
        return NULL;
    }
    uint64_t numbers[2];
    if (split_groups(parser, line, groups, count, numbers) != 1)
        return parser->layout == LAYOUT_NONE
                   ? NULL
                   : error_remedy(error_new("line %zu: cannot tell the count from the size in '%s'",
                                            parser->line, line),
                                  "save the output with its columns as the tool wrote them");
    row.count = numbers[is_gcdump];
    row.bytes = numbers[!is_gcdump];
    char *name = arena_strdup(&parser->arena, at);
    row.name = name;
    if (is_gcdump)
        split_module(&row, name);
    vec_push(&parser->rows, row);
    return NULL;
}

static struct graph *add_table(struct parser *parser)
{
    struct graph *graph = vec_push(parser->out, (struct graph){.totals_only = true});
    DEFER(buffer_deinit) struct buffer name = {0};
    DEFER(string_map_deinit) struct string_map indexes = {0};
    vec_each (row, &parser->rows) {
        if (string_equal(row->name, "Free")) {
            graph->free_space[GENERATION_UNKNOWN].count += row->count;
            graph->free_space[GENERATION_UNKNOWN].bytes += row->bytes;
            continue;
        }
        struct graph_type type = {.name = type_name_normalise(row->name, &name),
                                  .module = row->module,
                                  .handle = row->method_table};
        type.flags = type_name_flags(type.name);
        union map_value *index = string_map_slot(&indexes, type.name, name.size);
        if (!index->number)
            index->number = graph_add_type(graph, &type) + 1;
        graph_add_totals(graph, (uint32_t)index->number - 1, (struct tally){row->count, row->bytes},
                         GENERATION_UNKNOWN);
    }
    return graph;
}

static void check_count(const struct parser *parser, struct graph *graph, uint64_t slack)
{
    uint64_t listed = 0;
    vec_each (row, &parser->rows)
        listed += row->count;
    if (listed + slack < parser->stated_count)
        graph_warn(graph,
                   "The table that ends on line %zu lists %" PRIu64 " of its %" PRIu64
                   " objects: rows are missing.",
                   parser->line, listed, parser->stated_count);
}

static bool command_has(const struct parser *parser, const char *pattern)
{
    return wildcard_match(pattern, parser->command, true);
}

// Other commands print tables of the same shape.
static bool is_command(const char *line)
{
    static const char *const commands[] = {"dumpheap", "finalizequeue", "gchandles", "objsize",
                                           "!fq"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        const char *found = strcasestr(line, commands[i]);
        if (found && (found == line || strchr(" >!.", found[-1])) &&
            strchr(BLANKS, found[strlen(commands[i])]))
            return true;
    }
    return false;
}

static void end_dumpheap(struct parser *parser)
{
    if (*parser->command && (!command_has(parser, "*dumpheap*") || command_has(parser, "* -dead*")))
        return;
    struct graph *graph = add_table(parser);
    graph->live_only = command_has(parser, "* -live*");
    check_count(parser, graph, 0);
    static const char *const filters[] = {"* -type *", "* -mt *", "* -min *", "* -max *",
                                          "* -gen *"};
    for (size_t i = 0; i < COUNT_OF(filters) && !graph->warnings.count; i++)
        if (command_has(parser, filters[i]))
            graph_warn(graph, "The table covers only part of the heap: %s", parser->command);
}

// dotnet-gcdump gives the size of one object. A table whose sizes add up to its total does not.
static void end_gcdump(struct parser *parser)
{
    double plain = 1, multiplied = 1, stated = (double)parser->stated_bytes;
    vec_each (row, &parser->rows) {
        plain += (double)row->bytes;
        multiplied += (double)row->bytes * (double)row->count;
    }
    bool are_totals = fabs(plain - stated) < fmin(stated / 10, fabs(multiplied - stated));
    vec_each (row, &parser->rows)
        row->bytes *= are_totals ? 1 : row->count;
    struct graph *graph = add_table(parser);
    graph->live_only = true;
    check_count(parser, graph, UNLISTED_NODES);
    if (!are_totals)
        graph_warn(graph, "A gcdump report gives one object's size for each row, so the bytes of "
                          "arrays and strings are estimates.");
}

static void forget_table(struct parser *parser)
{
    parser->rows.count = 0;
    parser->layout = LAYOUT_NONE;
    parser->first_column = parser->stated_bytes = parser->stated_count = 0;
}

// For a table that has had no closing line. Only dumpheap prints one.
static struct error *end_open_table(struct parser *parser)
{
    if (parser->layout == LAYOUT_NONE)
        return NULL;
    if (!parser->rows.count || parser->layout == LAYOUT_DUMPHEAP)
        return error_remedy(error_new("line %zu: the table is cut short", parser->line),
                            "save all of it: dumpheap ends with the largest types and a line "
                            "'Total N objects'");
    end_gcdump(parser);
    forget_table(parser);
    return NULL;
}

// The number that ends just before `words`.
static uint64_t number_before(const char *line, const char *words)
{
    const char *start = words;
    while (start > line && start[-1] == ' ')
        start--;
    while (start > line && (strchr(DIGITS ",.'’", start[-1]) ||
                            (start[-1] == ' ' && strspn(start, DIGITS) == 3 && start - 1 > line &&
                             isdigit((unsigned char)start[-2]))))
        start--;
    uint64_t number = 0;
    for (; start < words; start++)
        if (isdigit((unsigned char)*start))
            number = number * 10 + (uint64_t)(*start - '0');
    return number;
}

static enum layout layout_of_heading(const char *line)
{
    if (!strstr(line, "Count"))
        return LAYOUT_NONE;
    if (wildcard_match("*MT*Count*TotalSize*Class Name*", line, false))
        return LAYOUT_DUMPHEAP;
    return wildcard_match("*Object Bytes*Count*Type*", line, false) ? LAYOUT_GCDUMP : LAYOUT_NONE;
}

static void begin_table(struct parser *parser, enum layout layout, const char *line)
{
    const char *title = layout == LAYOUT_GCDUMP ? "Object Bytes" : "Count";
    parser->layout = layout;
    parser->rows.count = 0;
    parser->margin = strstr(line, title) - line;
    parser->first_column = parser->margin + strlen(title);
    while (parser->margin && strchr(BLANKS, line[parser->margin - 1]))
        parser->margin--;
}

static const char *find_total(const char *line)
{
    const char *total = strstr(line, "Total ");
    return total && isdigit((unsigned char)total[strlen("Total ")]) ? strstr(total, " objects")
                                                                    : NULL;
}

static struct error *take_line(struct parser *parser, const char *line)
{
    enum layout layout = layout_of_heading(line);
    const char *words;
    if (layout != LAYOUT_NONE) {
        TRY(end_open_table(parser));
        begin_table(parser, layout, line);
    } else if ((words = strstr(line, "GC Heap bytes"))) {
        TRY(end_open_table(parser));
        parser->stated_bytes = number_before(line, words);
    } else if ((words = strstr(line, "GC Heap objects"))) {
        parser->stated_count = number_before(line, words);
    } else if (parser->layout != LAYOUT_GCDUMP && (words = find_total(line))) {
        parser->stated_count = number_before(line, words);
        if (parser->rows.count)
            end_dumpheap(parser);
        forget_table(parser);
        parser->command = "";
    } else if (parser->layout == LAYOUT_NONE && is_command(line)) {
        parser->command = line;
        parser->rows.count = 0;
    } else {
        return take_row(parser, line);
    }
    return NULL;
}

static bool has_table(const void *data, size_t size)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    decode_text(data, size, &text);
    char *rest = text.data;
    for (const char *line; rest && (line = decode_next_line(&rest));)
        if (layout_of_heading(line) != LAYOUT_NONE || find_total(line))
            return true;
    return false;
}

bool type_tables_recognise(const void *data, size_t size)
{
    size_t part = MIN(size, RECOGNISE_BYTES), tail = ALIGN_DOWN(size - part, 2);
    return decode_is_text(data, size) &&
           (has_table(data, part) || (tail && has_table((const char *)data + tail, size - tail)));
}

struct error *type_tables_read(const void *data, size_t size, type_tables *out)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    DEFER(parser_deinit) struct parser parser = {.out = out, .command = ""};
    decode_text(data, size, &text);
    char *rest = text.data;
    for (char *line; rest && (line = decode_next_line(&rest));) {
        for (char *end = line + strlen(line); end > line && strchr(BLANKS, end[-1]);)
            *--end = '\0';
        parser.line++;
        TRY(take_line(&parser, line));
        if (out->count > MOST_TABLES)
            return error_remedy(error_new("it has more than %d tables", MOST_TABLES),
                                "keep a few dozen, spread over the same time");
    }
    TRY(end_open_table(&parser));
    return out->count
               ? NULL
               : error_remedy(error_new("it has no table of the heap's types"),
                              "save the output of `dumpheap -stat` or `dotnet-gcdump report`");
}

void type_tables_deinit(type_tables *tables)
{
    vec_each (graph, tables)
        graph_deinit(graph);
    vec_deinit(tables);
}
