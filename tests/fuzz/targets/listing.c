// Text in any encoding, the stack listings of every tool, and TRACE32's views.
#include "base/decode.h"
#include "base/strings.h"
#include "fuzz/reports.h"

static void check_decoding(const uint8_t *data, size_t size)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    decode_text(data, size, &text);
    for (size_t at = 0, length; at < text.size; at += length) {
        uint32_t code;
        length = utf8_decode(text.data + at, text.size - at, &code);
        ASSERT(length && (code >= ' ' || code == '\t' || code == '\n'));
    }
}

FUZZ_TARGET(listing)
{
    check_decoding(data, size);
    DEFER(evidence_close) struct evidence evidence = {0};
    if (fuzz_open(&evidence, data, size))
        fuzz_report_why(&evidence);
}
