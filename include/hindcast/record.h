/* Lets a program say which parts of its run `hindcast record --manual` keeps, and put labels in any
 * trace. It needs no library. When the program is not being recorded, each function makes one
 * futex call that fails, and does nothing else. All of them are safe in any thread and in signal
 * handlers, and leave errno alone. Elsewhere than on x86-64 Linux they are empty.
 *
 * SPDX-License-Identifier: MIT */
#ifndef HINDCAST_RECORD_H
#define HINDCAST_RECORD_H

/* The rest of this block is how the functions reach the recorder. Programs are built with it, so
 * it never changes. The recorder's page may vanish at any moment, so only the kernel touches it. */
#define HINDCAST_BEACON_ 0x3f0000000000
#define HINDCAST_MODE_WORD_ 0    /* HINDCAST_MANUAL_ while a recorder waits for a start */
#define HINDCAST_BELL_WORD_ 4    /* counts up to wake it */
#define HINDCAST_MESSAGE_WORD_ 8 /* while recorded, a wake here is a message, and gives 1 */
#define HINDCAST_LIFE_WORD_ 64   /* a robust futex that the recorder holds */
#define HINDCAST_MANUAL_ 0x68637374
#define HINDCAST_START_ 1
#define HINDCAST_STOP_ 2
#define HINDCAST_MARK_ 3
#define HINDCAST_QUERY_ 4

#if defined(__linux__) && defined(__x86_64__) && defined(__LP64__)

static __inline__ long hindcast_futex_(long word, long operation, long value, const void *fourth,
                                       long last)
{
    long result = 202; /* SYS_futex */
    __asm__ __volatile__("{movq %5, %%r10; movq %%rdi, %%r8; movq %4, %%r9"
                         "|mov r10, %5; mov r8, rdi; mov r9, %4}; syscall"
                         : "+a"(result)
                         : "D"(HINDCAST_BEACON_ + word), "S"(operation), "d"(value), "r"(last),
                           "r"(fourth)
                         : "rcx", "r8", "r9", "r10", "r11", "cc", "memory");
    return result;
}

static __inline__ long hindcast_send_(long message, const void *text)
{
    return hindcast_futex_(HINDCAST_MESSAGE_WORD_, 1 /* FUTEX_WAKE */, message, text, 0);
}

static __inline__ int hindcast_word_is_(long word, long value)
{
    return hindcast_futex_(word, 4 /* FUTEX_CMP_REQUEUE */, 0, (const void *)0, value) == 0;
}

/* False if no recorder is there to hear it. */
static __inline__ int hindcast_ring_(void)
{
    static const long moment[2] = {0, 50000000};
    if (!hindcast_word_is_(HINDCAST_MODE_WORD_, HINDCAST_MANUAL_) ||
        hindcast_word_is_(HINDCAST_LIFE_WORD_, 0x40000000 /* FUTEX_OWNER_DIED */))
        return 0;
    hindcast_futex_(HINDCAST_BELL_WORD_, 5 /* FUTEX_WAKE_OP */, 1, (const void *)0,
                    0x10001000 /* add 1 */);
    hindcast_futex_(HINDCAST_MODE_WORD_, 0 /* FUTEX_WAIT */, HINDCAST_MANUAL_, moment, 0);
    return 1;
}

#else

static __inline__ long hindcast_send_(long message, const void *text)
{
    (void)message;
    (void)text;
    return -1;
}

static __inline__ int hindcast_ring_(void)
{
    return 0;
}

#endif

/* Opens an interval, for all the threads of the process, and waits until the recording runs.
 * Returns 1 if it does, else 0. Intervals may nest and overlap: the recording pauses when each
 * start has had its stop. */
static __inline__ int hindcast_record_start(void)
{
    long answer;
    while ((answer = hindcast_send_(HINDCAST_START_, "")) == 0 && hindcast_ring_())
        continue;
    return answer > 0;
}

static __inline__ void hindcast_record_stop(void)
{
    hindcast_send_(HINDCAST_STOP_, "");
}

/* Labels this position; `hindcast info` lists the labels. The first 255 bytes are kept. */
static __inline__ void hindcast_record_mark(const char *label)
{
    hindcast_send_(HINDCAST_MARK_, label);
}

static __inline__ int hindcast_is_recording(void)
{
    return hindcast_send_(HINDCAST_QUERY_, "") > 0;
}

#endif
