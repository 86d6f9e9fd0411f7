#include "report/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/inert.h"
#include "base/strings.h"

static void write_quoted(FILE *stream, const char *text)
{
    putc_unlocked('"', stream);
    for (size_t left = strlen(text), length; left; text += length, left -= length) {
        uint32_t code = (uint8_t)*text;
        length = code < 0x80 ? 1 : utf8_decode(text, left, &code);
        if (!length) {
            fputs_unlocked("\\ufffd", stream);
            length = 1;
        } else if (code < 0x20 || (code >= 0x7f && inert_is_control(code))) {
            fprintf(stream, "\\u%04x", code);
        } else {
            if (code == '"' || code == '\\')
                putc_unlocked('\\', stream);
            for (size_t i = 0; i < length; i++)
                putc_unlocked(text[i], stream);
        }
    }
    putc_unlocked('"', stream);
}

static void begin_value(struct json *json, const char *key)
{
    if (json->needs_comma)
        putc_unlocked(',', json->stream);
    json->needs_comma = true;
    if (key) {
        write_quoted(json->stream, key);
        putc_unlocked(':', json->stream);
    }
}

static void write_literal(struct json *json, const char *key, const char *literal)
{
    begin_value(json, key);
    fputs_unlocked(literal, json->stream);
}

static void open_container(struct json *json, const char *key, const char *bracket)
{
    write_literal(json, key, bracket);
    json->needs_comma = false;
}

static void close_container(struct json *json, char bracket)
{
    putc_unlocked(bracket, json->stream);
    json->needs_comma = true;
}

struct json json_begin_document(FILE *stream)
{
    struct json json = {.stream = stream};
    json_begin_object(&json, NULL);
    json_int(&json, "schema", 1);
    return json;
}

void json_end_document(struct json *json)
{
    json_end_object(json);
    putc_unlocked('\n', json->stream);
}

void json_begin_object(struct json *json, const char *key)
{
    open_container(json, key, "{");
}

void json_end_object(struct json *json)
{
    close_container(json, '}');
}

void json_begin_array(struct json *json, const char *key)
{
    open_container(json, key, "[");
}

void json_end_array(struct json *json)
{
    close_container(json, ']');
}

void json_null(struct json *json, const char *key)
{
    write_literal(json, key, "null");
}

void json_bool(struct json *json, const char *key, bool value)
{
    write_literal(json, key, value ? "true" : "false");
}

void json_int(struct json *json, const char *key, int64_t value)
{
    begin_value(json, key);
    fprintf(json->stream, "%" PRId64, value);
}

void json_uint(struct json *json, const char *key, uint64_t value)
{
    begin_value(json, key);
    fprintf(json->stream, "%" PRIu64, value);
}

void json_double(struct json *json, const char *key, double value)
{
    char number[32];
    snprintf(number, sizeof number, "%.15g", value);
    write_literal(json, key, isfinite(value) ? number : "null");
}

void json_string(struct json *json, const char *key, const char *text)
{
    write_literal(json, key, text ? "" : "null");
    if (text)
        write_quoted(json->stream, text);
}

void json_address(struct json *json, const char *key, uint64_t address)
{
    begin_value(json, key);
    fprintf(json->stream, "\"0x%" PRIx64 "\"", address);
}

void json_strings(struct json *json, const char *key, const string_vec *strings)
{
    json_begin_array(json, key);
    vec_each (text, strings)
        json_string(json, NULL, *text);
    json_end_array(json);
}

static void write_address_if(struct json *json, const char *key, bool known, uint64_t address)
{
    if (known)
        json_address(json, key, address);
    else
        json_null(json, key);
}

void json_frames(struct json *json, const char *key, const struct frame *frames, size_t count)
{
    json_begin_array(json, key);
    for (size_t i = 0; i < count; i++) {
        const struct frame *frame = &frames[i];
        json_begin_object(json, NULL);
        json_string(json, "function", frame->function);
        json_string(json, "module", frame->module);
        write_address_if(json, "offset", frame->has_offset, frame->offset);
        write_address_if(json, "address", frame->has_address, frame->address);
        json_string(json, "file", frame->file);
        if (frame->line)
            json_uint(json, "line", frame->line);
        else
            json_null(json, "line");
        json_bool(json, "inlined", frame->inlined);
        json_string(json, "trust", frame_trust_name(frame->trust));
        json_bool(json, "stale", frame->stale);
        json_end_object(json);
    }
    json_end_array(json);
}
