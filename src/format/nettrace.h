// The .nettrace event stream, versions 4 and 5, parsed as it arrives.
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/vec.h"

struct nettrace_field {
    const char *name;
    uint32_t type; // a System.TypeCode
};

// The runtime's own events have no name and no fields: they are known by id and version.
struct nettrace_kind {
    const char *provider, *name;
    uint32_t id, version;
    VEC(struct nettrace_field) fields; // those of nested structures, in line
};

// Valid during the handler's call. One thread's events come in order, but not all threads'.
struct nettrace_event {
    const struct nettrace_kind *kind;
    uint64_t ns; // since the trace began
    uint64_t thread;
    size_t pointer_size;
    struct cursor stack; // code addresses, innermost first
    struct cursor payload;
};

typedef struct error *nettrace_handler(void *context, const struct nettrace_event *event);

struct nettrace_summary {
    uint64_t pid;
    uint64_t events, lost;
    bool complete; // the end mark has been read
};

struct nettrace;

bool nettrace_recognise(const void *data, size_t size);
struct nettrace *nettrace_create(nettrace_handler *handler, void *context);
void nettrace_destroy(struct nettrace *trace);
DEFINE_SCOPED(nettrace_destroy, struct nettrace *)

// Takes the stream in pieces of any size. An error, the handler's included, is final.
struct error *nettrace_feed(struct nettrace *trace, const void *data, size_t size);
const struct nettrace_summary *nettrace_summary(const struct nettrace *trace);

// Replaces `out` with the NUL-terminated UTF-16 string at the cursor, as UTF-8.
const char *nettrace_string(struct cursor *c, struct buffer *out);
// The payload from the named field on. It has failed if there is no such field.
struct cursor nettrace_field(const struct nettrace_event *event, const char *name);
