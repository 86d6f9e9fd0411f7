#include "locks/d/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/strings.h"

static void advance(struct d_lexer *lexer, size_t count)
{
    for (; count && *lexer->at; count--, lexer->at++) {
        if (*lexer->at == '\n') {
            lexer->place.line++;
            lexer->place.column = 1;
        } else if ((*lexer->at & 0xc0) != 0x80) {
            lexer->place.column++;
        }
    }
}

static char *take(struct d_lexer *lexer, size_t length)
{
    char *text = arena_strndup(&lexer->program->arena, lexer->at, length);
    advance(lexer, length);
    return text;
}

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return length;
}

static void skip_comment(struct d_lexer *lexer)
{
    const char *end = strstr(lexer->at + 2, "*/");
    if (!end)
        d_fail(lexer->program, lexer->place, "the comment is never closed");
    advance(lexer, end ? (size_t)(end + 2 - lexer->at) : SIZE_MAX);
}

char d_lexer_skip(struct d_lexer *lexer)
{
    while (!lexer->program->error) {
        if (isspace((unsigned char)*lexer->at) || string_starts(lexer->at, "\\\n"))
            advance(lexer, 1);
        else if (string_starts(lexer->at, "/*"))
            skip_comment(lexer);
        else if (string_starts(lexer->at, "//"))
            advance(lexer, strcspn(lexer->at, "\n"));
        else
            return *lexer->at;
    }
    return '\0';
}

// An integer constant has the first of C's types that holds it.
static bool parse_number(const char *text, struct d_token *token)
{
    bool negative = *text == '-';
    const char *digits = text + (negative || *text == '+');
    char *suffix;
    errno = 0;
    uint64_t value = strtoull(digits, &suffix, 0);
    if (!isdigit((unsigned char)*digits) || errno || suffix[strspn(suffix, "uUlL")])
        return false;
    bool is_unsigned = strpbrk(suffix, "uU");
    bool may_be_unsigned = is_unsigned || (*digits == '0' && !negative);
    if (strpbrk(suffix, "lL") || value > (may_be_unsigned ? UINT32_MAX : INT32_MAX))
        token->type = D_INTEGER_TYPE(8, !is_unsigned && value <= INT64_MAX);
    else
        token->type = D_INTEGER_TYPE(4, !is_unsigned && value <= INT32_MAX);
    token->kind = D_TOKEN_NUMBER;
    token->number = d_wrap(token->type, negative ? -value : value);
    return true;
}

static void lex_number(struct d_lexer *lexer, struct d_token *token)
{
    token->text = take(lexer, word_length(lexer->at));
    if (*lexer->at == '.')
        d_refuse(lexer->program, token->place, "floating point");
    else if (!parse_number(token->text, token))
        d_fail(lexer->program, token->place, "%s is not an integer of 64 bits", token->text);
}

// After the backslash.
static char lex_escape(struct d_lexer *lexer)
{
    static const char letters[] = "abfnrtv\\\"'?", meanings[] = "\a\b\f\n\r\t\v\\\"'?";
    const char *known = *lexer->at ? strchr(letters, *lexer->at) : NULL;
    if (known) {
        advance(lexer, 1);
        return meanings[known - letters];
    }
    bool is_hex = *lexer->at == 'x';
    size_t length = strspn(lexer->at + is_hex, is_hex ? "0123456789abcdefABCDEF" : "01234567");
    if (!length)
        return '\\'; // DTrace keeps an unknown escape as it is
    advance(lexer, is_hex);
    return (char)strtoul(take(lexer, MIN(length, is_hex ? 2U : 3U)), NULL, is_hex ? 16 : 8);
}

static void lex_quoted(struct d_lexer *lexer, struct d_token *token)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    char quote = *lexer->at;
    advance(lexer, 1);
    while (*lexer->at != quote) {
        char byte = *lexer->at;
        if (!byte || byte == '\n') {
            d_fail(lexer->program, token->place, "the closing %c is missing", quote);
            return;
        }
        advance(lexer, 1);
        if (byte != '\\')
            buffer_putc(&text, byte);
        else if (*lexer->at == '\n')
            advance(lexer, 1);
        else
            buffer_putc(&text, lex_escape(lexer));
    }
    advance(lexer, 1);
    token->kind = quote == '"' ? D_TOKEN_STRING : D_TOKEN_NUMBER;
    token->text = arena_strdup(&lexer->program->arena, buffer_text(&text));
    token->number = (unsigned char)*token->text;
    token->type = D_INT;
    if (quote == '\'' && text.size != 1)
        d_fail(lexer->program, token->place, "a string needs double quotes");
}

static const char *macro_argument(struct d_program *program, struct d_place place, size_t index,
                                  bool as_string)
{
    if (index == 0)
        return program->script_name;
    if (index <= program->argument_count) {
        program->arguments_used = MAX(program->arguments_used, index);
        return program->arguments[index - 1];
    }
    if (!program->options.default_arguments)
        d_fail(program, place, "macro argument $%zu is not defined; give it after the options",
               index);
    return as_string ? "" : "0";
}

// The text that the $name or $$name at the lexer stands for.
static const char *lex_macro(struct d_lexer *lexer)
{
    struct d_program *program = lexer->program;
    struct d_place place = lexer->place;
    bool as_string = lexer->at[1] == '$';
    advance(lexer, 1 + as_string);
    size_t digits = strspn(lexer->at, "0123456789");
    const char *name = take(lexer, digits ? digits : word_length(lexer->at));
    if (digits)
        return macro_argument(program, place, strtoul(name, NULL, 10), as_string);
    const struct {
        const char *name;
        int64_t value;
    } macros[] = {
        {"target", program->target}, {"pid", getpid()},  {"ppid", getppid()},
        {"uid", getuid()},           {"gid", getgid()},  {"euid", geteuid()},
        {"egid", getegid()},         {"sid", getsid(0)}, {"pgid", getpgrp()},
    };
    if (string_equal(name, "target") && !program->target)
        d_fail(program, place, "$target is not defined; name a process with -c or -p");
    for (size_t i = 0; i < COUNT_OF(macros); i++)
        if (string_equal(name, macros[i].name))
            return arena_printf(&program->arena, "%" PRId64, macros[i].value);
    d_fail(program, place, "macro variable $%s is not defined", name);
    return "0";
}

static void lex_macro_token(struct d_lexer *lexer, struct d_token *token)
{
    bool as_string = lexer->at[1] == '$';
    const char *text = token->text = lex_macro(lexer);
    size_t length = strlen(text);
    token->kind = D_TOKEN_STRING;
    if (as_string || parse_number(text, token))
        return;
    if (length >= 2 && text[0] == '"' && text[length - 1] == '"')
        token->text = arena_strndup(&lexer->program->arena, text + 1, length - 2);
    else if (length && word_length(text) == length)
        token->kind = D_TOKEN_WORD;
}

static void lex_sign(struct d_lexer *lexer, struct d_token *token)
{
    static const char *const long_signs[] = {
        "<<=", ">>=", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "^^",
        "++",  "--",  "->", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^="};
    uint32_t code;
    size_t length = MAX(utf8_decode(lexer->at, strnlen(lexer->at, 4), &code), 1);
    for (size_t i = 0; i < COUNT_OF(long_signs) && length == 1; i++)
        if (string_starts(lexer->at, long_signs[i]))
            length = strlen(long_signs[i]);
    token->kind = D_TOKEN_SIGN;
    token->text = take(lexer, length);
}

struct d_token d_lexer_token(struct d_lexer *lexer)
{
    char first = d_lexer_skip(lexer);
    struct d_token token = {.place = lexer->place, .text = ""};
    size_t word = word_length(lexer->at);
    if (!first)
        return token;
    if (isdigit((unsigned char)first)) {
        lex_number(lexer, &token);
    } else if (lexer->at[word] == '`') {
        advance(lexer, word + 1);
        token.kind = D_TOKEN_KERNEL_NAME;
        token.text = take(lexer, word_length(lexer->at));
    } else if (word || first == '@') {
        token.kind = word ? D_TOKEN_WORD : D_TOKEN_AGGREGATION;
        token.text = take(lexer, 1 + word_length(lexer->at + 1));
    } else if (first == '"' || first == '\'') {
        lex_quoted(lexer, &token);
    } else if (first == '$') {
        lex_macro_token(lexer, &token);
    } else {
        lex_sign(lexer, &token);
    }
    if (lexer->program->error)
        token.kind = D_TOKEN_END;
    return token;
}

const char *d_lexer_description(struct d_lexer *lexer)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    d_lexer_skip(lexer);
    while (word_length(lexer->at) || (*lexer->at && strchr("-:.*?[]!$", *lexer->at))) {
        if (*lexer->at == '$') {
            buffer_puts(&text, lex_macro(lexer));
        } else {
            buffer_putc(&text, *lexer->at);
            advance(lexer, 1);
        }
    }
    return arena_strdup(&lexer->program->arena, buffer_text(&text));
}

char *d_lexer_line(struct d_lexer *lexer)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    while (*lexer->at && *lexer->at != '\n' && !string_starts(lexer->at, "//")) {
        if (string_starts(lexer->at, "/*")) {
            skip_comment(lexer);
        } else {
            buffer_putc(&text, *lexer->at);
            advance(lexer, 1);
        }
    }
    return arena_strdup(&lexer->program->arena, buffer_text(&text));
}
