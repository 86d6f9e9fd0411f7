#include <ctype.h>
#include <string.h>

#include "query/syntax.h"

static bool starts_name(char letter)
{
    return isalpha((unsigned char)letter) || letter == '_' || letter == '$';
}

static const char *name_end(const char *text)
{
    for (;;) {
        if (starts_name(*text) || isdigit((unsigned char)*text) ||
            (*text == '!' && starts_name(text[1])))
            text++;
        else if (string_starts(text, "::") && starts_name(text[2]))
            text += 2;
        else
            return text;
    }
}

static int digit_value(char letter)
{
    static const char digits[] = "0123456789abcdef";
    const char *digit = letter ? strchr(digits, tolower((unsigned char)letter)) : NULL;
    return digit ? (int)(digit - digits) : 99;
}

static const char *lex_number(struct query *query, const char *text, struct token *token)
{
    const char *end = text + strspn(text, "0123456789");
    if ((*end == '.' && isdigit((unsigned char)end[1])) ||
        ((*end | 0x20) == 'e' &&
         isdigit((unsigned char)end[1 + (end[1] == '-' || end[1] == '+')]))) {
        char *rest;
        token->kind = TOKEN_REAL;
        token->real = strtod(text, &rest);
        return rest + (*rest == 'f');
    }
    int radix = *text == '0' && isdigit((unsigned char)text[1]) ? 8 : 10;
    if (*text == '0' && text[1] && strchr("xXnbBy", text[1])) {
        radix = (text[1] | 0x20) == 'x' ? 16 : text[1] == 'n' ? 10 : 2;
        text += 2;
    } else if (text[strspn(text, "0123456789abcdefABCDEF")] == '`') { // as the prompt prints them
        radix = 16;
    }
    token->kind = TOKEN_INTEGER;
    token->is_hex = radix == 16;
    for (end = text; digit_value(*end) < radix || *end == '`'; end++)
        if (*end != '`' && (__builtin_mul_overflow(token->bits, radix, &token->bits) ||
                            __builtin_add_overflow(token->bits, digit_value(*end), &token->bits)))
            return query_mistake(query, "this number does not fit in 64 bits");
    bool has_digits = end > text;
    for (; *end && strchr("uUlL", *end); end++)
        token->is_unsigned |= (*end | 0x20) == 'u';
    token->is_unsigned |= token->bits > INT64_MAX;
    if (has_digits && name_end(end) == end)
        return end;
    query_mistake(query, "this is not a number");
    return query_remedy(query, strchr(text, ':') ? "write a position in quotes: \"1A0:12F\""
                                                 : "numbers are decimal here; write 0x1f for hex");
}

// The length of the quote at `text`. Documents and chats turn plain quotes into curly ones.
static size_t quote_length(const char *text, char plain)
{
    if (plain == '"' && (string_starts(text, "\u201c") || string_starts(text, "\u201d")))
        return strlen("\u201c");
    return *text == plain;
}

static const char *lex_quoted(struct query *query, const char *text, char quote,
                              struct token *token)
{
    static const char escapes[] = "n\nt\tr\ra\ae\033";
    DEFER(buffer_deinit) struct buffer content = {0};
    bool is_plain = *text == quote;
    text += quote_length(text, quote);
    for (; is_plain ? *text != quote : !quote_length(text, quote); text++) {
        if (!*text || (*text == '\\' && !text[1]))
            return query_mistake(query, "this quote is never closed");
        char letter = *text;
        if (letter == '\\' && text[1] == 'x' && digit_value(text[2]) < 16) {
            text += 2;
            letter = (char)digit_value(*text);
            if (digit_value(text[1]) < 16)
                letter = (char)(letter * 16 + digit_value(*++text));
        } else if (letter == '\\') {
            const char *escape = isalpha((unsigned char)*++text) ? strchr(escapes, *text) : NULL;
            letter = (char)(escape ? escape[1] : *text == '0' ? '\0' : *text);
        }
        buffer_putc(&content, letter);
    }
    token->kind = quote == '\'' && content.size == 1 ? TOKEN_INTEGER : TOKEN_STRING;
    token->bits = (uint8_t)*buffer_text(&content);
    token->text = query_intern(query, buffer_text(&content));
    return text + quote_length(text, quote);
}

static const char *lex_sign(struct query *query, const char *text)
{
    static const char *const pairs[] = {"=>", "->", "==", "!=", "<=", ">=", "<<", ">>", "&&", "||"};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (string_starts(text, pairs[i]))
            return text + 2;
    if (strchr("+-*/%&|^~!<>=?:.,()[]{}", *text))
        return text + 1;
    return query_mistake(query, "this character has no meaning here");
}

static const char *lex_token(struct query *query, const char *text, struct token *token)
{
    if (isdigit((unsigned char)*text))
        return lex_number(query, text, token);
    if (*text == '\'' || quote_length(text, '"'))
        return lex_quoted(query, text, *text == '\'' ? '\'' : '"', token);
    if (string_starts(text, "@!\"")) {
        text = lex_quoted(query, text + 2, '"', token);
        token->kind = TOKEN_NAME;
        return text;
    }
    if (*text == '@' && starts_name(text[1])) {
        token->kind = TOKEN_AT;
        return name_end(text + 1);
    }
    bool is_name = starts_name(text[string_starts(text, "::") ? 2 : 0]);
    token->kind = is_name ? TOKEN_NAME : TOKEN_SIGN;
    return is_name ? name_end(text) : lex_sign(query, text);
}

bool lex(struct query *query, const char *source, token_vec *out)
{
    for (const char *text = source;;) {
        while (*text == ' ' || string_starts(text, "\u00a0"))
            text += *text == ' ' ? 1 : strlen("\u00a0");
        struct token *token = vec_push(out, {.start = text});
        if (!*text) {
            token->text = "";
            return true;
        }
        text = lex_token(query, text, token);
        if (!text)
            return query_point_at(query, source, token->start);
        if (!token->text)
            token->text =
                string_map_intern(&query->strings, token->start, (size_t)(text - token->start));
    }
}
