// What WinDbg prints beside the stacks: !locks, !cs, !runaway and exceptions.
#include <string.h>

#include "format/listing/reader.h"

static const uint32_t APPLICATION_HANG = 0xcfffffff; // Windows Error Reporting's, for such a dump

static bool lock_continues(const char *text, const char *next)
{
    (void)next;
    return !scan_find(text, " at %x", NULL);
}

// "CritSec app!g_lock+0 at 0046d2a0" or "Critical section = 0x0046d2a0 (app!g_lock+0x0)".
static void read_lock(struct reader *reader, struct record *record)
{
    reader_end(reader);
    reader->lock = 0;
    struct span name = {0};
    const char *rest = scan(record->text, "Critical section = %x%_", &reader->lock);
    if (rest) {
        name = span_until(rest + (*rest == '('), ")");
    } else {
        rest = scan(record_join(record, lock_continues), "CritSec%_", NULL);
        name = span_until(rest, " ");
        scan_find(record->text, " at %x", &reader->lock);
    }
    if (span_ends(name, "+0x0"))
        name.end -= strlen("+0x0");
    else if (span_ends(name, "+0"))
        name.end -= strlen("+0");
    const char *bang = span_find(name, "!");
    if (reader->lock && bang)
        reader_fact(reader, (struct key){KEY_LOCK_ADDRESS, reader->lock})->name =
            reader_string(reader, (struct span){bang + 1, name.end});
}

static void read_owner(struct reader *reader, struct record *record)
{
    uint64_t id = 0;
    const char *text = record->text + strlen("OwningThread");
    if (scan(text + strspn(text, " \t="), "%x", &id) && id && reader->lock)
        reader_set_owner(reader, (struct key){KEY_LOCK_ADDRESS, reader->lock},
                         (struct key){KEY_ID, id});
    reader->lock = 0;
}

// A field in the output of `dt ntdll!_RTL_CRITICAL_SECTION ADDRESS`.
static void read_owner_field(struct reader *reader, struct record *record)
{
    uint64_t lock, id;
    const char *type = scan(reader->command, "dt ", NULL);
    if (type && scan_find(type, "CRITICAL_SECTION %x%$", &lock) &&
        scan_find(record->text, ": %x", &id) && id)
        reader_set_owner(reader, (struct key){KEY_LOCK_ADDRESS, lock}, (struct key){KEY_ID, id});
}

static void read_time_heading(struct reader *reader, struct record *record)
{
    reader_end(reader);
    reader->muted = *record->text == 'E'; // elapsed time is not CPU time
}

static void read_time(struct reader *reader, struct record *record)
{
    uint64_t n[7] = {0};
    if (reader->muted || !scan(record->text, "%d:%x %d days %d:%d:%d.%d", n))
        return;
    uint64_t seconds = ((n[2] * 24 + n[3]) * 60 + n[4]) * 60 + n[5];
    reader_fact(reader, (struct key){KEY_ID, n[1]})->cpu_ns += (seconds * 1000 + n[6]) * 1000000;
    struct identity *who = &reader_fact(reader, (struct key){KEY_NUMBER, n[0]})->who;
    who->id = who->id ? who->id : (int64_t)n[1];
}

// Break-ins and handled C++ or .NET exceptions are announced in the same words as crashes.
static void set_crash(struct reader *reader, uint64_t code, bool unhandled, struct span reason,
                      struct key thread)
{
    if (code == APPLICATION_HANG || (code >> 28 != 0xc && (!unhandled || code >> 28 != 0xe)))
        return;
    struct listing_crash crash = {
        .name = arena_printf(reader->arena, "0x%08x", (unsigned)code),
        .reason = reader_string(reader, reason),
    };
    reader_crash(reader, crash, thread);
}

static void read_event(struct reader *reader, struct record *record)
{
    uint64_t ids[2] = {0}, code;
    const char *reason = scan(record->text, "(%x.%x): ", ids), *end = strstr(reason, " - code ");
    reader_end(reader);
    if (end && scan(end, " - code %x", &code))
        set_crash(reader, code, strstr(end, "second chance"), (struct span){reason, end},
                  (struct key){KEY_ID, ids[1]});
}

static void read_exception_code(struct reader *reader, struct record *record)
{
    uint64_t code = 0;
    const char *rest = scan(record->text, "ExceptionCode: %x%_", &code);
    reader_end(reader);
    set_crash(reader, code, true, span_until(rest + (*rest == '('), ")"), (struct key){0});
}

static void read_fault_address(struct reader *reader, struct record *record)
{
    struct listing_crash *crash = &reader->out->crash;
    if (crash->name && !crash->has_address)
        crash->has_address = scan_find(record->text, "address %x", &crash->address);
}

const struct rule windbg_fact_rules[] = {
    {"CritSec ", read_lock, .enters = MODE_WINDBG_LOCKS},
    {"Critical section = %x", read_lock, .enters = MODE_WINDBG_LOCKS},
    {"OwningThread ", read_owner, .only_in = MODE_WINDBG_LOCKS},
    {"+0x%x OwningThread", .read = read_owner_field},
    {"User Mode Time%$", .read = read_time_heading},
    {"Kernel Mode Time%$", .read = read_time_heading},
    {"Elapsed Time%$", read_time_heading, .only_in = MODE_WINDBG},
    {"%d:%x %d days %d:", .read = read_time},
    {"(%x.%x): ", .read = read_event},
    {"ExceptionCode: %x", .read = read_exception_code},
    {"Attempt to %w %w address %x", .read = read_fault_address},
    {0},
};
