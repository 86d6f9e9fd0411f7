#include "cli/prompt/masm.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>

#include "cli/prompt/operand.h"
#include "cli/prompt/words.h"

enum {
    DEEPEST_EXPRESSION = 200,
    LARGEST_PLAIN_RANGE = 256 << 20, // as in WinDbg; L? lifts it
};

struct parser {
    struct session *session;
    const char *next;
    unsigned depth;
};

enum operation {
    OP_OR,
    OP_XOR,
    OP_AND,
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_GREATER,
    OP_GREATER_EQUAL,
    OP_LEFT,
    OP_RIGHT,
    OP_RIGHT_SIGNED,
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_REMAINDER,
};

// A sign comes before the shorter ones that it begins with.
static const struct binary_operator {
    const char *sign;
    unsigned precedence;
    enum operation operation;
} operators[] = {
    {">>>", 5, OP_RIGHT_SIGNED},
    {">>", 5, OP_RIGHT},
    {"<<", 5, OP_LEFT},
    {"<=", 4, OP_LESS_EQUAL},
    {">=", 4, OP_GREATER_EQUAL},
    {"==", 4, OP_EQUAL},
    {"!=", 4, OP_UNEQUAL},
    {"=", 4, OP_EQUAL},
    {"<", 4, OP_LESS},
    {">", 4, OP_GREATER},
    {"|", 1, OP_OR},
    {"or", 1, OP_OR},
    {"^", 2, OP_XOR},
    {"xor", 2, OP_XOR},
    {"&", 3, OP_AND},
    {"and", 3, OP_AND},
    {"+", 6, OP_ADD},
    {"-", 6, OP_SUBTRACT},
    {"*", 7, OP_MULTIPLY},
    {"/", 7, OP_DIVIDE},
    {"%", 7, OP_REMAINDER},
    {"mod", 7, OP_REMAINDER},
};

// Division and comparison are signed, as in WinDbg. A divisor is not zero.
static uint64_t apply(enum operation operation, uint64_t a, uint64_t b)
{
    int64_t x = (int64_t)a, y = (int64_t)b;
    switch (operation) {
    case OP_OR:
        return a | b;
    case OP_XOR:
        return a ^ b;
    case OP_AND:
        return a & b;
    case OP_EQUAL:
        return a == b;
    case OP_UNEQUAL:
        return a != b;
    case OP_LESS:
        return x < y;
    case OP_LESS_EQUAL:
        return x <= y;
    case OP_GREATER:
        return x > y;
    case OP_GREATER_EQUAL:
        return x >= y;
    case OP_LEFT:
        return b < 64 ? a << b : 0;
    case OP_RIGHT:
        return b < 64 ? a >> b : 0;
    case OP_RIGHT_SIGNED:
        return (uint64_t)(x >> MIN(b, 63U));
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return y == -1 ? -a : (uint64_t)(x / y); // INT64_MIN / -1 would trap
    case OP_REMAINDER:
        return y == -1 ? 0 : (uint64_t)(x % y);
    }
    return 0;
}

static struct error *parse_binary(struct parser *parser, unsigned lowest, uint64_t *value);
static struct error *parse_unary(struct parser *parser, uint64_t *value);

// Takes the name of an operator that reads memory, and gives the size that it reads; else 0.
static unsigned take_reader(struct parser *parser)
{
    static const struct {
        const char *name;
        unsigned size; // 0 for a pointer
    } readers[] = {{"poi", 0}, {"by", 1}, {"wo", 2}, {"dwo", 4}, {"qwo", 8}};
    unsigned pointer_size = cpu_info(parser->session->evidence->target->cpu)->pointer_size;
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        if (take_word(&parser->next, readers[i].name))
            return readers[i].size ? readers[i].size : pointer_size;
    return 0;
}

static struct error *parse_read(struct parser *parser, const char *position, unsigned size,
                                uint64_t *value)
{
    uint64_t address, raw = 0;
    TRY(parse_unary(parser, &address));
    TRY(session_need_memory(parser->session));
    if (!target_read(parser->session->evidence->target, address, &raw, size)) {
        struct error *err = session_error_at(parser->session, position,
                                             "cannot read memory at 0x%" PRIx64, address);
        err->number = EFAULT;
        return err;
    }
    *value = le64toh(raw);
    return NULL;
}

static struct error *parse_term(struct parser *parser, uint64_t *value)
{
    const char *start = parser->next = skip_spaces(parser->next);
    if (take_word(&parser->next, "(")) {
        TRY(parse_binary(parser, 0, value));
        if (!take_word(&parser->next, ")"))
            return session_error_at(parser->session, skip_spaces(parser->next), "expected )");
        return NULL;
    }
    if (*start && strchr("+-~", *start)) {
        parser->next++;
        TRY(parse_unary(parser, value));
        *value = *start == '-' ? -*value : *start == '~' ? ~*value : *value;
        return NULL;
    }
    if (take_word(&parser->next, "not")) {
        TRY(parse_unary(parser, value));
        *value = !*value;
        return NULL;
    }
    unsigned size = take_reader(parser);
    return size ? parse_read(parser, start, size, value)
                : operand_take(parser->session, &parser->next, value);
}

static struct error *parse_unary(struct parser *parser, uint64_t *value)
{
    if (parser->depth == DEEPEST_EXPRESSION)
        return session_error_at(parser->session, parser->next, "nested too deeply");
    parser->depth++;
    struct error *err = parse_term(parser, value);
    parser->depth--;
    return err;
}

static struct error *parse_binary(struct parser *parser, unsigned lowest, uint64_t *value)
{
    TRY(parse_unary(parser, value));
    for (;;) {
        const char *operand = parser->next;
        const struct binary_operator *found = operators, *end = operators + COUNT_OF(operators);
        while (found < end && !take_word(&operand, found->sign))
            found++;
        if (found == end || found->precedence < lowest)
            return NULL;
        parser->next = operand;
        uint64_t right;
        TRY(parse_binary(parser, found->precedence + 1, &right));
        if (!right && (found->operation == OP_DIVIDE || found->operation == OP_REMAINDER))
            return session_error_at(parser->session, operand, "division by zero");
        *value = apply(found->operation, *value, right);
    }
}

struct error *masm_take(struct session *session, const char **cursor, uint64_t *value)
{
    struct parser parser = {session, *cursor, 0};
    TRY(parse_binary(&parser, 0, value));
    *cursor = skip_spaces(parser.next);
    return NULL;
}

struct error *masm_evaluate(struct session *session, const char *text, uint64_t *value)
{
    TRY(masm_take(session, &text, value));
    return session_expect_end(session, text);
}

// Tells L20 and l(2*8) from a name such as ledger.
static bool starts_count(const char *text)
{
    return (*text | 0x20) == 'l' && (strchr("?-(@ ", text[1]) || operand_is_number(text + 1));
}

struct error *masm_take_range(struct session *session, const char **cursor, unsigned item_size,
                              struct address_range *range)
{
    *cursor = skip_spaces(*cursor);
    if (**cursor && !starts_count(*cursor))
        TRY(masm_take(session, cursor, &range->start));
    const char *extent = *cursor;
    bool unlimited = false, backwards = false;
    if (starts_count(extent)) {
        ++*cursor;
        unlimited = take_word(cursor, "?");
        backwards = take_word(cursor, "-");
        TRY(masm_take(session, cursor, &range->count));
    } else if (*extent) {
        uint64_t last;
        TRY(masm_take(session, cursor, &last));
        if (last < range->start)
            return error_remedy(
                session_error_at(session, extent, "the range ends before it starts"),
                "a count begins with L, as in L%" PRIx64, last);
        range->count = MIN((last - range->start) / item_size, UINT64_MAX - 1) + 1;
    }
    if (!unlimited && range->count > LARGEST_PLAIN_RANGE / item_size)
        return error_remedy(session_error_at(session, extent, "the range is over 256 MB"),
                            "if you mean it, write the count as L?COUNT");
    uint64_t room = (backwards ? range->start : UINT64_MAX - range->start) / item_size;
    if (*extent && range->count > room)
        return session_error_at(session, extent, "the range leaves the address space");
    range->count = MIN(range->count, room);
    range->start -= backwards ? range->count * item_size : 0;
    return NULL;
}
