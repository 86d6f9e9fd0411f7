#include <inttypes.h>

#include "base/buffer.h"
#include "report/locks.h"

// Semicolons part the frames.
static void append_name(struct buffer *line, const char *name)
{
    for (; *name; name++)
        buffer_putc(line, (char)(*name == ';' ? ' ' : *name));
}

static void append_frame(struct buffer *line, const struct frame *frame)
{
    if (frame->function) {
        append_name(line, frame->function);
    } else if (frame->module) {
        append_name(line, frame->module);
        buffer_printf(line, "+0x%" PRIx64, frame->offset);
    } else {
        buffer_printf(line, "0x%" PRIx64, frame->address);
    }
    buffer_putc(line, ';');
}

void locks_folded(struct text *text, const struct contention *contention)
{
    DEFER(buffer_deinit) struct buffer line = {0};
    vec_each (lock, &contention->locks) {
        vec_each (party, contention->by_hold_time ? &lock->holders : &lock->waiters) {
            buffer_truncate(&line, 0);
            if (!party->stack.count)
                buffer_puts(&line, "[unknown];");
            for (size_t i = party->stack.count; i-- > 0;)
                append_frame(&line, &party->stack.frames[i]);
            buffer_printf(&line, "[%s ", lock_kind_name(lock->kind));
            if (lock->name)
                append_name(&line, lock->name);
            else
                buffer_printf(&line, "0x%" PRIx64, lock->address);
            text_print(text, "%s] %" PRIu64 "\n", buffer_text(&line), party->times.ns);
        }
    }
}
