// Types are parsed because template arguments and enclosing functions contain them.
// Each step returns its text, and after a failure returns anything at all.
#include "symbols/msvc_names.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"

enum {
    DEEPEST = 48,
    MOST_TEXT = 1 << 18, // back references can double it again and again
};

// A digit stands for one of the first ten names, or parameter types, seen so far.
struct references {
    const char *names[10], *types[10];
    size_t name_count, type_count;
};

struct parser {
    const char *at;
    bool failed;
    unsigned depth;
    size_t text_size;
    struct references seen;
    struct arena arena;
};

static const char *parse_type(struct parser *p);
static const char *parse_symbol(struct parser *p);

static const char *fail(struct parser *p)
{
    p->failed = true;
    p->at = "";
    return "";
}

PRINTF_LIKE(2, 3) static const char *text(struct parser *p, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer out = {0};
    BUFFER_FORMAT_ARGUMENTS(&out, format);
    p->text_size += out.size;
    return p->text_size > MOST_TEXT ? fail(p) : arena_strdup(&p->arena, buffer_text(&out));
}

static bool accept(struct parser *p, const char *prefix)
{
    size_t length = strlen(prefix);
    if (strncmp(p->at, prefix, length))
        return false;
    p->at += length;
    return true;
}

static char next(struct parser *p)
{
    return *p->at ? *p->at++ : *fail(p);
}

// The entry of a list separated by | that the next digit or capital selects, counting from `first`.
static const char *choose(struct parser *p, char first, const char *list)
{
    char c = next(p);
    int index =
        isdigit((unsigned char)first) && isupper((unsigned char)c) ? c - 'A' + 10 : c - first;
    for (; index > 0 && list; index--)
        list = strchr(list, '|') ? strchr(list, '|') + 1 : NULL;
    if (index < 0 || !list || !strcspn(list, "|"))
        return fail(p);
    return arena_strndup(&p->arena, list, strcspn(list, "|"));
}

static int64_t parse_number(struct parser *p)
{
    bool negative = accept(p, "?");
    uint64_t value = 0;
    if (isdigit((unsigned char)*p->at))
        value = next(p) - '0' + 1;
    else
        while (!p->failed && !accept(p, "@"))
            value = value << 4 | ((next(p) - 'A') & 15);
    return (int64_t)(negative ? -value : value);
}

static const char *remember(struct parser *p, const char *name)
{
    for (size_t i = 0; i < p->seen.name_count; i++)
        if (strcmp(p->seen.names[i], name) == 0)
            return name;
    if (p->seen.name_count < COUNT_OF(p->seen.names))
        p->seen.names[p->seen.name_count++] = name;
    return name;
}

static const char *parse_identifier(struct parser *p)
{
    const char *start = p->at, *end = strchr(start, '@');
    if (!end || end == start)
        return fail(p);
    p->at = end + 1;
    return arena_strndup(&p->arena, start, (size_t)(end - start));
}

// Bytes stand in for what is filled in later: 1 for the class, 2 for a bar, 3 for the result type.
static const char *parse_operator(struct parser *p)
{
    if (accept(p, "__"))
        return choose(p, 'A',
                      "||||`dynamic initializer for '|`dynamic atexit destructor for '||||||"
                      "operator co_await|operator<=>");
    if (accept(p, "_R0"))
        return text(p, "%s `RTTI Type Descriptor'", parse_type(p));
    if (accept(p, "_R"))
        return choose(p, '2',
                      "`RTTI Base Class Array'|`RTTI Class Hierarchy Descriptor'|"
                      "`RTTI Complete Object Locator'");
    if (accept(p, "_"))
        return choose(p, '0',
                      "operator/=|operator%=|operator>>=|operator<<=|operator&=|operator\2=|"
                      "operator^=|`vftable'|`vbtable'|`vcall'|`typeof'|`local static guard'||"
                      "`vbase destructor'|`vector deleting destructor'|"
                      "`default constructor closure'|`scalar deleting destructor'|"
                      "`vector constructor iterator'|`vector destructor iterator'|"
                      "`vector vbase constructor iterator'|`virtual displacement map'|"
                      "`eh vector constructor iterator'|`eh vector destructor iterator'|"
                      "`eh vector vbase constructor iterator'|`copy constructor closure'||||"
                      "`local vftable'|`local vftable constructor closure'|operator new[]|"
                      "operator delete[]");
    return choose(p, '0',
                  "\1|~\1|operator new|operator delete|operator=|operator>>|operator<<|operator!|"
                  "operator==|operator!=|operator[]|operator \3|operator->|operator*|operator++|"
                  "operator--|operator-|operator+|operator&|operator->*|operator/|operator%|"
                  "operator<|operator<=|operator>|operator>=|operator,|operator()|operator~|"
                  "operator^|operator\2|operator&&|operator\2\2|operator*=|operator+=|operator-=");
}

static const char *substitute(struct parser *p, const char *name, char mark, const char *value)
{
    for (const char *at; !strchr(value, mark) && (at = strchr(name, mark));)
        name = text(p, "%.*s%s%s", (int)(at - name), name, value, at + 1);
    return name;
}

// NULL for an empty pack.
static const char *parse_template_argument(struct parser *p)
{
    if (accept(p, "$$$V") || accept(p, "$$V") || accept(p, "$$Z") || accept(p, "$S"))
        return NULL;
    if (accept(p, "$M")) { // an `auto` parameter: its type, then its value without the $
        parse_type(p);
        return accept(p, "0") ? text(p, "%" PRId64, parse_number(p)) : fail(p);
    }
    if (accept(p, "$0"))
        return text(p, "%" PRId64, parse_number(p));
    if (accept(p, "$1"))
        return text(p, "&%s", parse_symbol(p));
    return accept(p, "$E") ? parse_symbol(p) : parse_type(p);
}

static const char *parse_template(struct parser *p)
{
    struct references outer = p->seen;
    p->seen = (struct references){0};
    const char *name = accept(p, "?") ? parse_operator(p) : remember(p, parse_identifier(p));
    const char *arguments = "";
    while (!p->failed && !accept(p, "@")) {
        const char *argument = parse_template_argument(p);
        if (argument)
            arguments = text(p, "%s%s%s", arguments, *arguments ? "," : "", argument);
    }
    p->seen = outer;
    bool nested = *arguments && arguments[strlen(arguments) - 1] == '>';
    return text(p, "%s<%s%s>", name, arguments, nested ? " " : "");
}

static const char *parse_name_part(struct parser *p)
{
    if (isdigit((unsigned char)*p->at)) {
        size_t index = next(p) - '0';
        return index < p->seen.name_count ? p->seen.names[index] : fail(p);
    }
    if (accept(p, "?$"))
        return remember(p, parse_template(p));
    if (accept(p, "?A0x") || (strncmp(p->at, "?A@", 3) == 0 && accept(p, "?"))) {
        parse_identifier(p);
        return remember(p, "`anonymous namespace'");
    }
    if (!accept(p, "?"))
        return remember(p, parse_identifier(p));
    int64_t block = parse_number(p);
    return accept(p, "?") ? text(p, "`%s'::`%" PRId64 "'", parse_symbol(p), block) : fail(p);
}

// Puts the scopes that follow, innermost first, in front of `name`.
static const char *parse_scopes(struct parser *p, const char *name)
{
    while (!p->failed && !accept(p, "@")) {
        const char *scope = parse_name_part(p);
        name = text(p, "%s::%s", scope, substitute(p, name, '\1', scope));
    }
    return name;
}

static const char *parse_full_name(struct parser *p)
{
    return parse_scopes(p, parse_name_part(p));
}

// Of what a pointer points to, or of `this`.
static const char *parse_qualifiers(struct parser *p)
{
    p->at += strspn(p->at, "EFIGH"); // 64-bit, unaligned, restrict, & and &&
    char c = next(p);
    static const char *const words[] = {"", " const", " volatile", " const volatile"};
    if (c >= 'Q' && c <= 'T')
        return text(p, "%s %s::", words[c - 'Q'], parse_full_name(p));
    return c >= 'A' && c <= 'D' ? words[c - 'A'] : fail(p);
}

static const char *parse_parameters(struct parser *p)
{
    const char *list = "";
    if (accept(p, "X"))
        return "void";
    while (!p->failed && !accept(p, "@")) {
        const char *start = p->at, *type;
        if (accept(p, "Z"))
            return text(p, "%s%s...", list, *list ? "," : "");
        if (isdigit((unsigned char)*start)) {
            size_t index = next(p) - '0';
            type = index < p->seen.type_count ? p->seen.types[index] : fail(p);
        } else {
            type = parse_type(p);
            if (!p->failed && p->at - start > 1 && p->seen.type_count < COUNT_OF(p->seen.types))
                p->seen.types[p->seen.type_count++] = type;
        }
        list = text(p, "%s%s%s", list, *list ? "," : "", type);
    }
    return list;
}

static const char *parse_function(struct parser *p, const char *declarator, const char **result)
{
    next(p); // the calling convention
    const char *returned = accept(p, "@") ? "" : parse_type(p);
    const char *parameters = parse_parameters(p);
    if (!accept(p, "Z") && !accept(p, "_E"))
        return fail(p);
    if (result)
        *result = returned;
    return text(p, "%s %s(%s)", returned, declarator, parameters);
}

static const char *parse_pointer(struct parser *p, const char *mark)
{
    if (accept(p, "6"))
        return parse_function(p, text(p, "(%s)", mark), NULL);
    if (accept(p, "8")) {
        const char *owner = parse_full_name(p);
        parse_qualifiers(p);
        return parse_function(p, text(p, "(%s::%s)", owner, mark), NULL);
    }
    const char *qualifiers = parse_qualifiers(p);
    return text(p, "%s%s %s", parse_type(p), qualifiers, mark);
}

static const char *parse_array(struct parser *p)
{
    const char *bounds = "";
    for (int64_t count = parse_number(p); count > 0 && !p->failed; count--)
        bounds = text(p, "%s[%" PRId64 "]", bounds, parse_number(p));
    return text(p, "%s%s", parse_type(p), bounds);
}

static const char *parse_any_type(struct parser *p)
{
    if (accept(p, "T") || accept(p, "U") || accept(p, "V") || accept(p, "W4") || accept(p, "$$Y"))
        return parse_full_name(p);
    if (accept(p, "P") || accept(p, "R"))
        return parse_pointer(p, "*");
    if (accept(p, "Q") || accept(p, "S"))
        return parse_pointer(p, "* const");
    if (accept(p, "A") || accept(p, "B"))
        return parse_pointer(p, "&");
    if (accept(p, "$$Q") || accept(p, "$$R"))
        return parse_pointer(p, "&&");
    if (accept(p, "$$A6"))
        return parse_function(p, "", NULL);
    if (accept(p, "$$T"))
        return "std::nullptr_t";
    if (accept(p, "$$BY") || accept(p, "Y"))
        return parse_array(p);
    if (accept(p, "$$C") || accept(p, "?")) {
        const char *qualifiers = parse_qualifiers(p); // then a deduced type, or an ordinary one
        return text(p, "%s%s", accept(p, "?") ? parse_full_name(p) : parse_type(p), qualifiers);
    }
    if (accept(p, "_"))
        return choose(p, 'J',
                      "__int64|unsigned __int64|__int128|unsigned __int128|bool||auto|char8_t||"
                      "char16_t|decltype(auto)|char32_t||wchar_t");
    return choose(p, 'C',
                  "signed char|char|unsigned char|short|unsigned short|int|unsigned int|long|"
                  "unsigned long||float|double|long double|||||||||void");
}

static const char *nested(struct parser *p, const char *(*parse)(struct parser *p))
{
    const char *result = ++p->depth > DEEPEST ? fail(p) : parse(p);
    p->depth--;
    return result;
}

static const char *parse_type(struct parser *p)
{
    return nested(p, parse_any_type);
}

// Steps over what follows a symbol's name, and returns a function's result type.
static const char *parse_encoding(struct parser *p)
{
    const char *result = "";
    accept(p, "$$J0");
    char kind = next(p);
    if (kind >= '0' && kind <= '4') {
        parse_type(p);
        parse_qualifiers(p);
    } else if (isupper((unsigned char)kind)) {
        unsigned variety = (kind - 'A') / 2 % 4; // ordinary, static, virtual, thunk
        if (kind < 'Y' && variety == 3)
            parse_number(p);
        if (kind < 'Y' && variety != 1)
            parse_qualifiers(p);
        parse_function(p, "", &result);
    } else if (kind != '9') { // which is extern "C"
        fail(p);
    }
    return result;
}

static const char *parse_any_symbol(struct parser *p)
{
    if (!accept(p, "?"))
        return fail(p);
    const char *name = accept(p, "?$")  ? parse_template(p)
                       : accept(p, "?") ? parse_operator(p)
                                        : parse_name_part(p);
    if (strncmp(name, "`dynamic ", 9) == 0)
        name = text(p, "%s%s''", name, *p->at == '?' ? parse_symbol(p) : parse_full_name(p));
    else
        name = parse_scopes(p, name);
    // The outermost symbol's type is not shown, unless it is what an operator converts to.
    if (p->depth > 1 || strchr(name, '\3'))
        name = substitute(p, name, '\3', parse_encoding(p));
    return substitute(p, name, '\2', "|");
}

static const char *parse_symbol(struct parser *p)
{
    return nested(p, parse_any_symbol);
}

static const char *undecorate_c(struct arena *arena, const char *name, bool is_x86)
{
    const char *at = strrchr(name, '@');
    bool has_size = at && at > name + 1 && at[1] && !at[1 + strspn(at + 1, "0123456789")];
    size_t skip = (is_x86 || has_size) && (name[0] == '_' || name[0] == '@') && name[1];
    if (!has_size)
        return name + skip;
    return arena_strndup(arena, name + skip, (size_t)(at - name) - skip - (at[-1] == '@'));
}

const char *msvc_readable(struct arena *arena, const char *name, bool is_x86)
{
    if (name[0] != '?')
        return undecorate_c(arena, name, is_x86);
    if (strncmp(name, "??_C@", 5) == 0)
        return "`string'";
    struct parser parser = {.at = name};
    const char *readable = parse_symbol(&parser);
    if (!parser.failed && !strchr(readable, '\1'))
        name = arena_strdup(arena, readable);
    arena_deinit(&parser.arena);
    return name;
}
