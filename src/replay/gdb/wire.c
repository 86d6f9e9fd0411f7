#include "replay/gdb/wire.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"

enum {
    CTRL_C = 3,
    ESCAPE_FLIP = 0x20,
    CONSOLE_PIECE = 1024,
};

void wire_deinit(struct wire *wire)
{
    buffer_deinit(&wire->sent);
}

static int hex_value(int digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    digit |= 'a' - 'A';
    return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

static int peek_byte(struct wire *wire)
{
    while (wire->taken == wire->filled && !wire->closed) {
        ssize_t size = read(wire->in, wire->input, sizeof wire->input);
        wire->closed = !size || (size < 0 && errno != EINTR);
        wire->taken = 0;
        wire->filled = size > 0 ? (size_t)size : 0;
    }
    return wire->closed ? -1 : (uint8_t)wire->input[wire->taken];
}

static int next_byte(struct wire *wire)
{
    int byte = peek_byte(wire);
    wire->taken += byte >= 0;
    return byte;
}

static void put(struct wire *wire, const char *data, size_t size)
{
    wire->closed = wire->closed || !fd_write_all(wire->out, data, size);
}

static void between_packets(struct wire *wire, int byte)
{
    wire->interrupted |= byte == CTRL_C;
    if (byte == '-' && !wire->without_acks)
        put(wire, wire->sent.data, wire->sent.size);
}

// What follows a $. Returns whether its checksum is right.
static bool read_body(struct wire *wire, struct buffer *packet)
{
    uint8_t sum = 0;
    buffer_truncate(packet, 0);
    for (int byte; (byte = next_byte(wire)) != '#';) {
        if (byte < 0)
            return false;
        sum = byte == '$' ? 0 : (uint8_t)(sum + byte);
        if (byte == '$') // the one before was cut short
            buffer_truncate(packet, 0);
        else if (packet->size <= WIRE_PACKET_SIZE)
            buffer_putc(packet, (char)byte);
    }
    if (packet->size > WIRE_PACKET_SIZE)
        buffer_truncate(packet, 0);
    int high = hex_value(next_byte(wire)), low = hex_value(next_byte(wire));
    return high == sum >> 4 && low == (sum & 15);
}

bool wire_receive(struct wire *wire, struct buffer *packet)
{
    for (int byte; (byte = next_byte(wire)) >= 0;) {
        if (byte != '$') {
            between_packets(wire, byte);
            continue;
        }
        bool sound = read_body(wire, packet);
        if (!wire->without_acks)
            put(wire, sound ? "+" : "-", 1);
        if (sound)
            return true;
    }
    return false;
}

bool wire_wants_stop(struct wire *wire)
{
    while (wire->taken < wire->filled || poll(&(struct pollfd){wire->in, POLLIN, 0}, 1, 0) > 0) {
        int byte = peek_byte(wire);
        if (byte < 0 || byte == '$')
            break;
        between_packets(wire, next_byte(wire));
    }
    return wire->interrupted || wire->closed;
}

void wire_send(struct wire *wire, const char *data, size_t size)
{
    struct buffer *sent = &wire->sent;
    buffer_truncate(sent, 0);
    char *start = buffer_extend(sent, 2 * size + 1), *at = start;
    *at++ = '$';
    for (size_t i = 0; i < size; i++) {
        bool special = data[i] == '$' || data[i] == '#' || data[i] == '}' || data[i] == '*';
        if (special)
            *at++ = '}';
        *at++ = (char)(special ? data[i] ^ ESCAPE_FLIP : data[i]);
    }
    unsigned sum = 0;
    for (const char *byte = start + 1; byte < at; byte++)
        sum += (uint8_t)*byte;
    buffer_truncate(sent, (size_t)(at - start));
    buffer_printf(sent, "#%02x", sum & 0xff);
    put(wire, sent->data, sent->size);
}

void wire_console(struct wire *wire, const char *text, size_t size)
{
    size_t at = 0;
    do {
        DEFER(buffer_deinit) struct buffer packet = {0};
        buffer_putc(&packet, 'O');
        wire_put_hex(&packet, text + at, MIN(size - at, CONSOLE_PIECE));
        wire_send(wire, packet.data, packet.size);
    } while ((at += CONSOLE_PIECE) < size);
}

void wire_put_hex(struct buffer *out, const void *data, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    char *at = buffer_extend(out, 2 * size);
    for (const uint8_t *byte = data; size--; byte++) {
        *at++ = digits[*byte >> 4];
        *at++ = digits[*byte & 15];
    }
}

void wire_put_xml(struct buffer *out, const char *text)
{
    for (size_t left = strlen(text), length; left; text += length, left -= length) {
        uint32_t code;
        length = utf8_decode(text, left, &code);
        if (!length || code < ' ' || code == 0xfffe || code == 0xffff)
            buffer_putc(out, '?');
        else if (strchr("<>&\"", *text))
            buffer_printf(out, "&#%d;", *text);
        else
            buffer_append(out, text, length);
        length = MAX(length, 1);
    }
}

bool wire_take(const char **text, const char *prefix)
{
    if (!string_starts(*text, prefix))
        return false;
    *text += strlen(prefix);
    return true;
}

bool wire_take_number(const char **text, uint64_t *out)
{
    const char *start = *text;
    *out = 0;
    for (int digit; (digit = hex_value(**text)) >= 0; ++*text) {
        if (*out >> 60)
            return false;
        *out = *out << 4 | (unsigned)digit;
    }
    return *text > start;
}

bool wire_take_pair(const char **text, uint64_t *first, uint64_t *second)
{
    return wire_take_number(text, first) && wire_take(text, ",") && wire_take_number(text, second);
}

bool wire_take_thread(const char **text, int64_t *id)
{
    uint64_t number;
    *id = 0;
    if (wire_take(text, "p")) {
        if (!wire_take(text, "-1") && !wire_take_number(text, &number))
            return false;
        if (!wire_take(text, "."))
            return true;
    }
    if (wire_take(text, "-1"))
        return true;
    if (!wire_take_number(text, &number) || number > INT32_MAX)
        return false;
    *id = (int64_t)number;
    return true;
}

void wire_take_hex(const char **text, struct buffer *out)
{
    for (int high, low; (high = hex_value(**text)) >= 0 && (low = hex_value((*text)[1])) >= 0;
         *text += 2)
        buffer_putc(out, (char)(high * 16 + low));
}
