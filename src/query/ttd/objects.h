// What the files of the TTD objects share.
#pragma once

#include "query/native.h"
#include "query/ttd/travel.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

struct travel *travel_of(struct query *query);

// The members that every row of a whole-trace query has, after its own.
#define ROW_NAMES                                                                                  \
    "ThreadId", "UniqueThreadId", "TimeStart", "TimeEnd", "SystemTimeStart", "SystemTimeEnd",      \
        "Stack"
enum {
    ROW_THREAD,
    ROW_UNIQUE_THREAD,
    ROW_START,
    ROW_END,
    ROW_SYSTEM_START,
    ROW_SYSTEM_END,
    ROW_STACK,
    ROW_MINOR = 1 << ROW_UNIQUE_THREAD | 1 << ROW_SYSTEM_START | 1 << ROW_SYSTEM_END,
    ROW_COSTLY = 1 << ROW_STACK,
};

// `end` is POSITION_END for what never ended.
struct value *row_member(struct query *query, unsigned member, struct position start,
                         struct position end);
struct value *ttd_range(struct query *query, struct position min, struct position max);
// A register's content. A cast makes it a pointer into the memory of that position.
struct value *ttd_raw(struct query *query, uint64_t bits, struct position position);
// Also takes a percentage, a time, "start" and "end". It must lie within the trace.
bool ttd_position(struct query *query, struct value *value, struct position *out);

// Gives the sink what `produce` makes of `self`. A whole answer of moderate size is kept under
// `key`, and given from memory the next time.
void ttd_each_cached(struct query *query, const char *key, struct value *self, struct sink *sink,
                     void (*produce)(struct query *query, struct value *self, struct sink *sink));

// A mask such as "rw" as enum access.
bool ttd_access(struct query *query, const char *mask, unsigned *out);
const char *ttd_access_name(const struct hit *hit);

struct value *ttd_calls(const struct invocation *call);
struct value *ttd_memory(const struct invocation *call); // the variant says if it has positions
struct value *ttd_heap(const struct invocation *call);
struct value *ttd_events(struct query *query);
struct value *ttd_threads(struct query *query);
// The variant says if these go backwards.
struct value *ttd_find_access(const struct invocation *call);
struct value *ttd_find_module(const struct invocation *call);
// Their `self` holds the thread or the frame.
struct value *ttd_find_register(const struct invocation *call);
struct value *ttd_variable_history(const struct invocation *call);
