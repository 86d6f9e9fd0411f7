// An error is a value: NULL is success. Each caller adds what it was doing, and whoever knows
// the way out adds the remedy. The receiver owns the error.
#pragma once

#include "base/common.h"

struct error {
    char *message;
    char *remedy; // or NULL
    int number;   // the errno behind it, or 0
};

MUST_USE struct error *error_new(const char *format, ...) PRINTF_LIKE(1, 2);
// "what: No such file or directory", from the current errno.
MUST_USE struct error *error_errno(const char *format, ...) PRINTF_LIKE(1, 2);
// Puts "context: " in front. Passes NULL through.
MUST_USE struct error *error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
// Sets the remedy, unless a callee gave one. Passes NULL through.
MUST_USE struct error *error_remedy(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_free(struct error *err);
DEFINE_SCOPED(error_free, struct error *)

// Returns the error of `call`, if any, from the enclosing function.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        struct error *tried_ = (call);                                                             \
        if (tried_)                                                                                \
            return tried_;                                                                         \
    } while (0)
