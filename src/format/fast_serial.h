// FastSerialization, the framing that .nettrace and .gcdump files share.
#pragma once

#define FAST_SERIAL_SIGNATURE "\x14\0\0\0!FastSerialization.1"

enum fast_serial_tag {
    FAST_SERIAL_NULL = 1,
    FAST_SERIAL_REFERENCE = 2, // then the file offset of an object written before
    FAST_SERIAL_BEGIN = 4,     // then the type, which is an object too, the content and END
    FAST_SERIAL_BEGIN_PRIVATE = 5,
    FAST_SERIAL_END = 6,
    FAST_SERIAL_BYTE = 8,
    FAST_SERIAL_SKIP_REGION = 12,
    FAST_SERIAL_STRING = 13,
};
