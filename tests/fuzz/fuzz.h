// A fuzz target feeds any bytes to a parser, and its result to the analyses and reports that rely
// on it. It fails by crashing: a sanitizer's finding, a failed ASSERT, or too much time or memory.
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/registry.h"
#include "report/json.h"
#include "report/text.h"

struct fuzz_target {
    const char *name; // also of its folder in inputs/
    void (*run)(const uint8_t *data, size_t size);
};

DECLARE_REGISTRY(fuzz_targets, struct fuzz_target);

#define FUZZ_TARGET(name)                                                                          \
    static void run(const uint8_t *data, size_t size);                                             \
    static const struct fuzz_target fuzz_target = {#name, run};                                    \
    REGISTER(fuzz_targets, fuzz_target);                                                           \
    static void run(const uint8_t *data, size_t size)

// Defines what the linker calls in place of `function`; cmake/parts/fuzz.cmake lists those.
#define STAND_IN(type, function, ...)                                                              \
    type function##_stand_in(__VA_ARGS__) __asm__("__wrap_" #function);                            \
    type function##_stand_in(__VA_ARGS__)

const struct fuzz_target *fuzz_find(const char *name); // exits if there is none
void fuzz_run(const struct fuzz_target *target, const uint8_t *data, size_t size);

// Frees the error, and says whether there was none.
bool fuzz_ok(struct error *err);
char *fuzz_string(const uint8_t *data, size_t size); // up to any NUL; the caller frees it
// The next of an input's parts, which a line of "%%" separates. It has failed after the last.
struct cursor fuzz_part(struct cursor *input);

// Appends a file's content. It is opened by fopen(), which the product does not use.
void fuzz_read(const char *path, struct buffer *out);

// Where reports go. It asserts that nothing in them could control a terminal.
struct text *fuzz_text(void);
// Ending the document asserts that it is valid.
struct json fuzz_json_begin(void);
void fuzz_json_end(struct json *json);

// The product cannot start a process, load code, make a socket or open any file but those offered.
// An offer holds for one run, and for each path whose last part matches the wildcard `name`.
void fuzz_offer(const char *name, const void *data, size_t size);
void fuzz_offer_part(const char *name, struct cursor *input); // the next, if there is one
void fuzz_withdraw_offers(void);
