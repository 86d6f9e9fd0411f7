// What the program says through hindcast/record.h, and errands that the recorder leaves for us.
#include "runtime/record/calls.h"

static void log_mark(uint64_t address)
{
    char label[MARK_SIZE];
    size_t size = 0;
    while (size < sizeof label - 1 && guest_read(&label[size], address + size, 1) && label[size])
        size++;
    log_time();
    log_record(RECORD_MARK, NO_FIELDS, label, size);
}

// A start that comes as we are about to leave is not answered. It is made again natively.
static void record_message(struct thread *t, const struct call *call)
{
    uint32_t message = (uint32_t)call->args[2];
    bool counts = SHARED->manual && (message == HINDCAST_START_ || message == HINDCAST_STOP_);
    if (counts) {
        CONTROL->word[0] = message == HINDCAST_START_;
        if (!ask_or_end(t, REQUEST_INTERVAL) || !CONTROL->word[0])
            return;
    }
    // A trap of another recorder's must take itself out.
    bool is_stale = message > HINDCAST_QUERY_ && message != SHARED->trap_nonce;
    call_finish(t, call, is_stale ? -EFAULT : 1);
    if (message == HINDCAST_MARK_)
        log_mark(call->args[3]);
}

// Any other call there is from a thread that was waiting for us, and goes on to its message.
bool record_beacon_call(struct thread *t, const struct call *call)
{
    uint64_t word = call->args[0] - HINDCAST_BEACON_;
    if (word > HINDCAST_LIFE_WORD_ || call->args[1] & FUTEX_PRIVATE_FLAG)
        return false;
    if (word == HINDCAST_MESSAGE_WORD_)
        record_message(t, call);
    else
        call_finish(t, call, word == HINDCAST_LIFE_WORD_ ? -EAGAIN : 0);
    return true;
}

static void take_census(struct thread *t)
{
    uint32_t count = 0;
    for (unsigned slot = 0; slot < slots_used; slot++)
        if (thread_at(slot)->live)
            SHARED->live_slots[count++] = (uint16_t)slot;
    CONTROL->word[0] = count;
    ask_or_end(t, REQUEST_CENSUS);
}

void errands_run(struct thread *t)
{
    if (SHARED->errands & ERRAND_MARK) {
        log_interrupt(t);
        log_mark((uint64_t)SHARED->mark);
        SHARED->errands &= ~ERRAND_MARK;
    }
    if (SHARED->errands & ERRAND_CENSUS && !vfork_children && !ending) {
        SHARED->errands &= ~ERRAND_CENSUS;
        take_census(t);
    }
}
