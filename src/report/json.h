// A streaming JSON writer. Its output is valid for any bytes: broken UTF-8 becomes U+FFFD.
// `key` names the member inside an object and is NULL inside an array.
#pragma once

#include <stdio.h>

#include "base/stack.h"
#include "base/vec.h"

struct json {
    FILE *stream;
    bool needs_comma;
};

// Opens and closes the one top-level object, which carries "schema".
struct json json_begin_document(FILE *stream);
void json_end_document(struct json *json);

void json_begin_object(struct json *json, const char *key);
void json_end_object(struct json *json);
void json_begin_array(struct json *json, const char *key);
void json_end_array(struct json *json);

void json_null(struct json *json, const char *key);
void json_bool(struct json *json, const char *key, bool value);
void json_int(struct json *json, const char *key, int64_t value);
void json_uint(struct json *json, const char *key, uint64_t value);
void json_double(struct json *json, const char *key, double value);     // null unless finite
void json_string(struct json *json, const char *key, const char *text); // null for NULL
void json_address(struct json *json, const char *key, uint64_t address);
void json_strings(struct json *json, const char *key, const string_vec *strings);
void json_frames(struct json *json, const char *key, const struct frame *frames, size_t count);
