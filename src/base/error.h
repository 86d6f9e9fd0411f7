// An error is a value: NULL is success. Each caller adds what it was doing, and whoever knows
// the way out adds the remedy. The receiver owns the error.
#pragma once

#include "base/buffer.h"

struct error {
    char *message;
    char *remedy; // or NULL
    int number;   // the errno behind it, or 0
    char *source; // or NULL: what the user typed, with a mistake `offset` bytes in
    size_t offset;
};

MUST_USE struct error *error_new(const char *format, ...) PRINTF_LIKE(1, 2);
// "what: No such file or directory", from the current errno.
MUST_USE struct error *error_errno(const char *format, ...) PRINTF_LIKE(1, 2);
// Puts "context: " in front. Passes NULL through.
MUST_USE struct error *error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
// Sets the remedy, unless a callee gave one. Passes NULL through.
MUST_USE struct error *error_remedy(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
// Marks the place of the mistake, unless a callee did. `position` is within `source`.
void error_point_at(struct error *err, const char *source, const char *position);
// Appends whole lines of inert text: the message, the source above a caret, and the remedy.
void error_describe(const struct error *err, struct buffer *out);
void error_free(struct error *err);
DEFINE_SCOPED(error_free, struct error *)

// Returns the error of `call`, if any, from the enclosing function.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        struct error *tried_ = (call);                                                             \
        if (tried_)                                                                                \
            return tried_;                                                                         \
    } while (0)
