#include "locks/d/options.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SECOND UINT64_C(1000000000)

const struct d_options d_default_options = {
    .string_size = 256,
    .aggregation_size = 4 << 20,
    .variable_size = 1 << 20,
    .buffer_size = 4 << 20,
    .stack_frames = 20,
    .user_stack_frames = 20,
    .stack_indent = 14,
    .switch_ns = SECOND / 50,
    .aggregate_ns = SECOND,
};

enum option_kind {
    SWITCH,
    SIZE,
    RATE,
};

#define FIELD(name) offsetof(struct d_options, name)
#define NO_FIELD SIZE_MAX // tunes or permits something that does not exist here

static const struct option {
    const char *name;
    enum option_kind kind;
    size_t field;
    uint64_t least, most;
} known[] = {
    {"quiet", SWITCH, FIELD(quiet), 0, 0},
    {"defaultargs", SWITCH, FIELD(default_arguments), 0, 0},
    {"argref", SWITCH, FIELD(unused_arguments), 0, 0},
    {"zdefs", SWITCH, FIELD(unmatched_probes), 0, 0},
    {"aggsortkey", SWITCH, FIELD(sort_by_key), 0, 0},
    {"aggsortrev", SWITCH, FIELD(sort_reversed), 0, 0},
    {"tracepoints", SWITCH, FIELD(tracepoints_only), 0, 0},
    {"destructive", SWITCH, NO_FIELD, 0, 0},
    {"aggsortpos", SIZE, FIELD(sort_position), 0, 31},
    {"aggsortkeypos", SIZE, FIELD(sort_key_position), 0, 31},
    {"strsize", SIZE, FIELD(string_size), 1, 2048},
    {"aggsize", SIZE, FIELD(aggregation_size), 1, 1 << 30},
    {"dynvarsize", SIZE, FIELD(variable_size), 1, 1 << 30},
    {"bufsize", SIZE, FIELD(buffer_size), 1, 1 << 30},
    {"stackframes", SIZE, FIELD(stack_frames), 1, D_MAX_FRAMES},
    {"ustackframes", SIZE, FIELD(user_stack_frames), 1, D_MAX_FRAMES},
    {"stackindent", SIZE, FIELD(stack_indent), 0, 200},
    {"switchrate", RATE, FIELD(switch_ns), 0, 0},
    {"aggrate", RATE, FIELD(aggregate_ns), 0, 0},
    {"statusrate", RATE, NO_FIELD, 0, 0},
    {"cleanrate", RATE, NO_FIELD, 0, 0},
};

bool d_parse_interval(const char *text, uint64_t *ns)
{
    static const struct {
        const char *brief, *full;
        uint64_t ns;
    } units[] = {
        {"ns", "nsec", 1},
        {"us", "usec", 1000},
        {"ms", "msec", 1000000},
        {"s", "sec", SECOND},
        {"m", "min", 60 * SECOND},
        {"h", "hour", 3600 * SECOND},
        {"d", "day", 86400 * SECOND},
    };
    char *unit;
    uint64_t count = strtoull(text, &unit, 10);
    if (!isdigit((unsigned char)*text) || !count)
        return false;
    if (!*unit || strcasecmp(unit, "hz") == 0) {
        *ns = SECOND / count;
        return *ns != 0;
    }
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (!strcasecmp(unit, units[i].brief) || !strcasecmp(unit, units[i].full))
            return !__builtin_mul_overflow(count, units[i].ns, ns) && *ns < INT64_MAX;
    return false;
}

static bool parse_size(const char *text, uint64_t *size)
{
    static const char units[] = "kmg";
    char *end;
    *size = strtoull(text, &end, 0);
    if (!isdigit((unsigned char)*text) || *size > UINT32_MAX)
        return false;
    if (!*end)
        return true;
    const char *unit = strchr(units, tolower((unsigned char)*end));
    if (!unit || end[1])
        return false;
    *size <<= 10 * (unit - units + 1);
    return true;
}

static struct error *apply(struct d_options *options, const struct option *option, const char *text)
{
    uint64_t value = 0;
    if (option->kind == SWITCH && text)
        return error_new("option %s takes no value", option->name);
    if (option->kind == RATE && !(text && d_parse_interval(text, &value)))
        return error_new("option %s needs a rate, such as 10hz or 100ms", option->name);
    if (option->kind == SIZE &&
        !(text && parse_size(text, &value) && value >= option->least && value <= option->most))
        return error_new("option %s needs a value from %" PRIu64 " to %" PRIu64, option->name,
                         option->least, option->most);
    if (option->field == NO_FIELD)
        return NULL;
    if (option->kind == SWITCH)
        *((bool *)options + option->field) = true;
    else
        memcpy((char *)options + option->field, &value, sizeof value);
    return NULL;
}

struct error *d_options_set(struct d_options *options, const char *setting)
{
    size_t length = strcspn(setting, "=");
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strlen(known[i].name) == length && strncmp(known[i].name, setting, length) == 0)
            return apply(options, &known[i], setting[length] ? setting + length + 1 : NULL);
    return error_new("option %.*s is not supported", (int)length, setting);
}
