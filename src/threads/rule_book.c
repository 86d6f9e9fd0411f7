#include "threads/rule_book.h"

#include <string.h>

#include "base/buffer.h"
#include "base/strings.h"

#define HEADER "hindcast-rules"
#define BLANKS " \t\r"

enum {
    FORMAT_VERSION = 1,
    MAX_WORD = 1024,
    MAX_SPELLINGS = 20000, // in one file; each distinct frame is compared with them all
};

struct parser {
    struct rule_book *book;
    VEC(struct rule) rules; // of this file
    string_vec words;       // of the current line, the keyword first
    size_t line;            // that an error is about
    size_t rule_line;       // where the open rule began; 0 if none is open
    size_t spellings;
    bool has_header, kernel_only;
};

struct keyword {
    const char *name;
    struct error *(*parse)(struct parser *parser, const struct keyword *keyword);
    size_t argument; // a shared set, or the offset of a rule's own
    bool in_rule;
    bool bare; // may stand alone on its line
};

static struct error *split_words(struct parser *parser, char *line)
{
    parser->words.count = 0;
    for (line += strspn(line, BLANKS); *line && *line != '#'; line += strspn(line, BLANKS)) {
        char *word = line;
        char *out = line;
        bool quoted = false;
        for (; *line && (quoted || !strchr(BLANKS, *line)); line++) {
            if (*line == '"')
                quoted = !quoted;
            else
                *out++ = *line;
        }
        if (quoted)
            return error_remedy(error_new("a quote is not closed"), "add the closing \"");
        if (out == word || out - word > MAX_WORD)
            return error_remedy(error_new("a word is empty or too long"),
                                "write between 1 and %d bytes", MAX_WORD);
        line += *line != '\0';
        *out = '\0';
        if (string_starts(word, "\u201c") || string_starts(word, "\u201e"))
            return error_remedy(error_new("%s begins with a typographic quote", word),
                                "write a plain \" in its place");
        vec_push(&parser->words, word);
    }
    return NULL;
}

static struct error *expand(struct parser *parser, const char *word, string_vec *spellings)
{
    spellings->count = 0;
    if (!rule_pattern_expand(&parser->book->arena, word, spellings))
        return error_remedy(error_new("`%s` has too many spellings", word),
                            "use `*` in place of some {a,b} choices");
    parser->spellings += spellings->count;
    if (parser->spellings > MAX_SPELLINGS)
        return error_remedy(error_new("the file has more than %d patterns", MAX_SPELLINGS),
                            "let `*` stand for names that are alike");
    return NULL;
}

static struct error *add_patterns(struct parser *parser, size_t first, unsigned set, bool strict)
{
    DEFER(vec_deinit) string_vec spellings = {0};
    for (size_t i = first; i < parser->words.count; i++) {
        TRY(expand(parser, parser->words.items[i], &spellings));
        vec_each (spelling, &spellings) {
            struct rule_entry entry = {
                .set = set, .strict = strict, .kernel_only = parser->kernel_only};
            const char *fault = rule_pattern_parse(&parser->book->arena, *spelling, &entry.pattern);
            if (fault)
                return error_remedy(error_new("the pattern `%s` %s", *spelling, fault),
                                    "write `function`, `module!function` or `module!*`");
            vec_push(&parser->book->entries, entry);
        }
    }
    return NULL;
}

static unsigned new_set(struct parser *parser)
{
    return SHARED_SETS + parser->book->rule_sets++;
}

static struct error *parse_shared(struct parser *parser, const struct keyword *keyword)
{
    return add_patterns(parser, 1, (unsigned)keyword->argument, false);
}

static struct error *parse_mark(struct parser *parser, const struct keyword *keyword)
{
    static const char *const names[SHARED_SETS] = {
        [SET_FINALIZER] = "finalizer",
        [SET_FINALIZER_ENTRY] = "finalizer-entry",
        [SET_WAITS_FOR_GC] = "waits-for-gc",
        [SET_SUSPENDS_FOR_GC] = "suspends-for-gc",
        [SET_RUNS_GC] = "runs-gc",
        [SET_WAITS_FOR_TASK] = "waits-for-task",
        [SET_WAITS_FOR_FINALIZER] = "waits-for-finalizer",
        [SET_WAITS_FOR_RUNTIME_LOCK] = "waits-for-runtime-lock",
    };
    DEFER(buffer_deinit) struct buffer known = {0};
    for (unsigned set = SET_FINALIZER; set < SHARED_SETS; set++) {
        if (string_equal(names[set], parser->words.items[1]) && parser->words.count > 2)
            return add_patterns(parser, 2, set, false);
        buffer_printf(&known, " %s", names[set]);
    }
    return error_remedy(error_new("`%s` needs a known mark and a pattern", keyword->name),
                        "the marks are:%s", buffer_text(&known));
}

static struct error *parse_scope(struct parser *parser, const struct keyword *keyword)
{
    if (parser->words.count != 2 || !string_equal(parser->words.items[1], "kernel"))
        return error_remedy(error_new("unknown scope"), "write `%s kernel`", keyword->name);
    parser->kernel_only = true;
    return NULL;
}

static struct error *parse_idle(struct parser *parser, const struct keyword *keyword)
{
    (void)keyword;
    DEFER(buffer_deinit) struct buffer role = {0};
    for (size_t i = 1; i < parser->words.count; i++)
        buffer_printf(&role, i > 1 ? " %s" : "%s", parser->words.items[i]);
    vec_push(&parser->rules,
             (struct rule){
                 .role = string_map_intern(&parser->book->roles, role.data, role.size),
                 .first_name = parser->book->thread_names.count,
             });
    parser->rule_line = parser->line;
    return NULL;
}

static struct error *parse_clause(struct parser *parser, const struct keyword *keyword)
{
    struct rule *rule = vec_last(&parser->rules);
    unsigned *set = (unsigned *)((char *)rule + keyword->argument);
    if (!*set)
        *set = new_set(parser);
    return add_patterns(parser, 1, *set, set == &rule->pool);
}

static struct error *parse_limit(struct parser *parser, const struct keyword *keyword)
{
    struct rule *rule = vec_last(&parser->rules);
    struct rule_limit limit = {.set = new_set(parser)};
    if (parser->words.count < 3 || !string_to_u64(parser->words.items[1], &limit.most))
        return error_remedy(error_new("`%s` needs a number and a pattern", keyword->name),
                            "write, say, `%s 1 run_loop`", keyword->name);
    if (rule->limit_count == RULE_MAX_LIMITS)
        return error_remedy(error_new("too many `%s` lines", keyword->name),
                            "give a rule no more than %d", RULE_MAX_LIMITS);
    rule->limits[rule->limit_count++] = limit;
    return add_patterns(parser, 2, limit.set, true);
}

static struct error *parse_thread(struct parser *parser, const struct keyword *keyword)
{
    (void)keyword;
    DEFER(vec_deinit) string_vec spellings = {0};
    for (size_t i = 1; i < parser->words.count; i++) {
        TRY(expand(parser, parser->words.items[i], &spellings));
        vec_each (spelling, &spellings)
            vec_push(&parser->book->thread_names, arena_strdup(&parser->book->arena, *spelling));
        vec_last(&parser->rules)->name_count += spellings.count;
    }
    return NULL;
}

static struct error *parse_frameless(struct parser *parser, const struct keyword *keyword)
{
    vec_last(&parser->rules)->frameless = true;
    if (parser->words.count == 1)
        return NULL;
    return error_remedy(error_new("`%s` takes no words", keyword->name),
                        "put the names on a `thread` line");
}

static const struct keyword keywords[] = {
    {"wait", parse_shared, SET_WAIT, false, false},
    {"lock", parse_shared, SET_LOCK, false, false},
    {"glue", parse_shared, SET_GLUE, false, false},
    {"work", parse_shared, SET_WORK, false, false},
    {"start", parse_shared, SET_START, false, false},
    {"mark", parse_mark, 0, false, false},
    {"scope", parse_scope, 0, false, false},
    {"idle", parse_idle, 0, false, false},
    {"in", parse_clause, offsetof(struct rule, in), true, false},
    {"through", parse_clause, offsetof(struct rule, through), true, false},
    {"from", parse_clause, offsetof(struct rule, from), true, false},
    {"under", parse_clause, offsetof(struct rule, under), true, false},
    {"base", parse_clause, offsetof(struct rule, base), true, true},
    {"unless", parse_clause, offsetof(struct rule, unless), true, false},
    {"pool", parse_clause, offsetof(struct rule, pool), true, false},
    {"at-most", parse_limit, 0, true, false},
    {"thread", parse_thread, 0, true, false},
    {"frameless", parse_frameless, 0, true, true},
};

static struct error *close_rule(struct parser *parser)
{
    size_t line = parser->rule_line;
    parser->rule_line = 0;
    if (!line)
        return NULL;
    const struct rule *rule = vec_last(&parser->rules);
    if (rule->frameless ? rule->name_count && !rule->from : rule->from != SET_NONE)
        return NULL;
    parser->line = line;
    if (rule->frameless)
        return error_remedy(error_new("the rule `%s` is frameless", rule->role),
                            "give it a `thread` line and no `from` line");
    return error_remedy(error_new("the rule `%s` names no dispatcher", rule->role),
                        "add `from FUNCTION`, with the function that waits for work");
}

static struct error *missing_header(void)
{
    return error_remedy(error_new("not a rule file"), "begin it with the line `" HEADER " %d`",
                        FORMAT_VERSION);
}

static struct error *parse_header(struct parser *parser)
{
    uint64_t version;
    if (parser->words.count != 2 || !string_equal(parser->words.items[0], HEADER) ||
        !string_to_u64(parser->words.items[1], &version) || !version)
        return missing_header();
    if (version > FORMAT_VERSION)
        return error_remedy(error_new("the rules are in format %s, and this Hindcast reads %d",
                                      parser->words.items[1], FORMAT_VERSION),
                            "use a newer Hindcast");
    parser->has_header = true;
    return NULL;
}

static struct error *unknown_keyword(const char *word)
{
    struct suggestion suggestion = {.typed = word};
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        suggestion_offer(&suggestion, keywords[i].name);
    struct error *err = error_new("unknown keyword `%s`", word);
    if (suggestion.best)
        return error_remedy(err, "did you mean `%s`?", suggestion.best);
    return error_remedy(err, "a rule is `idle ROLE`, then lines such as `from FUNCTION`");
}

static struct error *parse_line(struct parser *parser, char *line)
{
    TRY(split_words(parser, line));
    if (!parser->words.count)
        return NULL;
    if (!parser->has_header)
        return parse_header(parser);

    const char *word = parser->words.items[0];
    const struct keyword *keyword = keywords;
    while (!string_equal(keyword->name, word))
        if (++keyword == keywords + COUNT_OF(keywords))
            return unknown_keyword(word);
    if (!keyword->in_rule)
        TRY(close_rule(parser));
    else if (!parser->rule_line)
        return error_remedy(error_new("`%s` is outside a rule", word),
                            "put it under an `idle ROLE` line");
    if (parser->words.count == 1 && !keyword->bare)
        return error_remedy(error_new("nothing follows `%s`", word),
                            "complete the line, or remove it");
    return keyword->parse(parser, keyword);
}

static struct error *parse_text(struct parser *parser, const char *text)
{
    SCOPED(free) char *copy = xstrdup(text);
    for (char *rest = copy; rest;) {
        parser->line++;
        TRY(parse_line(parser, strsep(&rest, "\n")));
    }
    return parser->has_header ? close_rule(parser) : missing_header();
}

struct error *rule_book_add(struct rule_book *book, const char *origin, const char *text)
{
    struct parser parser = {.book = book};
    size_t entries = book->entries.count;
    struct error *err = parse_text(&parser, text);
    if (err) {
        book->entries.count = entries;
    } else {
        vec_each (rule, &book->rules)
            vec_push(&parser.rules, *rule);
        book->rules.count = 0;
        vec_each (rule, &parser.rules)
            vec_push(&book->rules, *rule);
    }
    vec_deinit(&parser.rules);
    vec_deinit(&parser.words);
    return error_wrap(err, "%s:%zu", origin, parser.line);
}

void rule_book_deinit(struct rule_book *book)
{
    vec_deinit(&book->rules);
    vec_deinit(&book->entries);
    vec_deinit(&book->thread_names);
    string_map_deinit(&book->roles);
    arena_deinit(&book->arena);
}
