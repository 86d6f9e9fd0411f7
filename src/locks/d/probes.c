#include "locks/d/probes.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/strings.h"
#include "locks/d/options.h"

enum {
    SHORTEST_TICK_NS = 200000
};

enum field {
    PROVIDER,
    MODULE,
    FUNCTION,
    NAME,
    FIELDS,
};

#define LOCKSTAT(name, ...)                                                                        \
    {                                                                                              \
        "lockstat", "vmlinux", name, {__VA_ARGS__}, 0                                              \
    }

static const struct d_probe fixed[D_FIRST_TICK] = {
    [D_BEGIN] = {"dtrace", "", "BEGIN", {NULL}, 0},
    [D_END] = {"dtrace", "", "END", {NULL}, 0},
    [D_ADAPTIVE_ACQUIRE] = LOCKSTAT("adaptive-acquire", "struct mutex *"),
    [D_ADAPTIVE_ACQUIRE_ERROR] = LOCKSTAT("adaptive-acquire-error", "struct mutex *", "int"),
    [D_ADAPTIVE_BLOCK] = LOCKSTAT("adaptive-block", "struct mutex *", "uint64_t"),
    [D_ADAPTIVE_RELEASE] = LOCKSTAT("adaptive-release", "struct mutex *"),
    [D_ADAPTIVE_SPIN] = LOCKSTAT("adaptive-spin", "struct mutex *", "uint64_t"),
    [D_RW_ACQUIRE] = LOCKSTAT("rw-acquire", "struct rwlock *", "int"),
    [D_RW_RELEASE] = LOCKSTAT("rw-release", "struct rwlock *", "int"),
    [D_RW_SPIN] = LOCKSTAT("rw-spin", "struct rwlock *", "uint64_t", "int"),
    [D_SPIN_ACQUIRE] = LOCKSTAT("spin-acquire", "spinlock_t *"),
    [D_SPIN_RELEASE] = LOCKSTAT("spin-release", "spinlock_t *"),
    [D_SPIN_SPIN] = LOCKSTAT("spin-spin", "spinlock_t *", "uint64_t"),
};

void d_probes_init(struct d_probes *probes)
{
    memcpy(probes->items, fixed, sizeof fixed);
    probes->count = COUNT_OF(fixed);
}

// Cuts `text` up. False if it has too many fields.
static bool split(char *text, const char *fields[FIELDS])
{
    for (int i = PROVIDER; i < FIELDS; i++)
        fields[i] = "";
    for (int i = NAME; i >= PROVIDER; i--) {
        char *colon = strrchr(text, ':');
        fields[i] = colon ? colon + 1 : text;
        if (!colon)
            return true;
        *colon = '\0';
    }
    return false;
}

static bool field_matches(const char *pattern, const char *text)
{
    return !*pattern || fnmatch(pattern, text, 0) == 0;
}

static struct error *add_tick(struct d_probes *probes, const char *name)
{
    uint64_t interval;
    for (size_t i = D_FIRST_TICK; i < probes->count; i++)
        if (string_equal(probes->items[i].name, name))
            return NULL;
    if (!d_parse_interval(name + strlen("tick-"), &interval) || interval < SHORTEST_TICK_NS)
        return error_new("%s needs a rate of at most 5000hz, as in tick-1s or tick-100ms", name);
    if (probes->count == D_MAX_PROBES)
        return error_new("there are too many different tick probes");
    probes->items[probes->count++] = (struct d_probe){"profile", "", name, {NULL}, interval};
    return NULL;
}

struct error *d_probes_match(struct d_probes *probes, struct arena *arena, const char *description,
                             uint64_t *matched)
{
    const char *fields[FIELDS];
    if (!split(arena_strdup(arena, description), fields))
        return error_new("probe description %s has more than four fields", description);
    bool is_tick = string_starts(fields[NAME], "tick-");
    if (is_tick)
        TRY(add_tick(probes, fields[NAME]));
    *matched = 0;
    for (size_t i = 0; i < (is_tick ? probes->count : D_FIRST_TICK); i++) {
        const struct d_probe *probe = &probes->items[i];
        if (field_matches(fields[PROVIDER], probe->provider) &&
            field_matches(fields[MODULE], probe->module) && field_matches(fields[FUNCTION], "") &&
            field_matches(fields[NAME], probe->name))
            *matched |= D_PROBE_BIT(i);
    }
    return NULL;
}

struct error *d_probes_explain(const struct d_probes *probes, const char *description)
{
    SCOPED(free) char *copy = xstrdup(description);
    const char *fields[FIELDS];
    split(copy, fields);
    struct error *err = error_new("probe description %s does not match any probes", description);
    if (!field_matches(fields[PROVIDER], "lockstat") &&
        !field_matches(fields[PROVIDER], "dtrace") && !field_matches(fields[PROVIDER], "profile"))
        return error_remedy(err,
                            "the %s provider is not supported; use lockstat, BEGIN, END or tick-N",
                            fields[PROVIDER]);
    if (string_starts(fields[NAME], "profile-") || string_equal(fields[NAME], "ERROR"))
        return error_remedy(
            err, "the %s probe is not supported; use lockstat, BEGIN, END or tick-N", fields[NAME]);
    struct suggestion near = {.typed = fields[NAME]};
    for (size_t i = 0; i < probes->count; i++)
        suggestion_offer(&near, probes->items[i].name);
    if (near.best && !string_equal(near.best, fields[NAME]))
        return error_remedy(err, "did you mean %s?", near.best);
    return error_remedy(err, "`hindcast dtrace -l` lists the probes");
}
