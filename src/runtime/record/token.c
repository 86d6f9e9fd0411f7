// The run token: only its holder runs the program's code. Waiters get it in order.
#include "runtime/record/runtime.h"

enum {
    SLICE_CYCLES = 4000000,
    CHAOS_SLICE_BITS = 22,
    WATCH_NS = 200000, // how often the first waiter looks whether a lender has blocked
};

enum turn {
    TURN_WAITING,
    TURN_WATCHING,
    TURN_GRANTED,
};

// A lent token is odd, and different for each loan.
enum {
    TOKEN_FREE = 0,
    TOKEN_HELD = 2,
};

struct thread *token_holder, *last_runner;

static _Atomic uint64_t token;
static atomic_uint queue_lock; // 0 free, 1 held, 2 held and awaited
static struct thread *_Atomic first_waiter;
static struct thread *last_waiter;
static uint64_t slice_end, loans;

static void lock_queue(void)
{
    unsigned expected = 0;
    if (!atomic_compare_exchange_strong(&queue_lock, &expected, 1))
        while (atomic_exchange(&queue_lock, 2))
            futex_sleep(&queue_lock, 2, 0);
}

static void unlock_queue(void)
{
    if (atomic_exchange(&queue_lock, 0) == 2)
        futex_wake_all(&queue_lock);
}

static struct thread *dequeue(void)
{
    struct thread *t = first_waiter;
    if (t)
        first_waiter = t->next;
    return t;
}

// Under chaos, a newcomer sometimes jumps the queue.
static void enqueue(struct thread *t)
{
    if (!first_waiter || (SHARED->chaos && __builtin_ia32_rdtsc() / 128 % 3 == 0)) {
        if (!first_waiter)
            last_waiter = t;
        t->next = first_waiter;
        t->turn = TURN_WATCHING;
        first_waiter = t;
    } else {
        t->next = NULL;
        t->turn = TURN_WAITING;
        last_waiter = last_waiter->next = t;
    }
}

void token_taken(struct thread *t)
{
    token_holder = t;
    hot.cpu = &t->cpu;
    if (last_runner == t)
        return;
    if (last_runner)
        log_interrupt(last_runner);
    LOG_EFFECT(RECORD_SWITCH, t->slot);
    last_runner = t;
    uint64_t slice = SHARED->chaos ? (uint64_t)1 << random_below(CHAOS_SLICE_BITS) : SLICE_CYCLES;
    slice_end = __builtin_ia32_rdtsc() + slice;
}

static bool take_blocked_loan(struct thread *t, uint64_t loan)
{
    lock_queue();
    bool taken = first_waiter == t && atomic_compare_exchange_strong(&token, &loan, TOKEN_HELD);
    if (taken)
        dequeue();
    unlock_queue();
    return taken;
}

static void wait_in_queue(struct thread *t)
{
    uint64_t seen = TOKEN_HELD;
    for (unsigned turn; (turn = t->turn) != TURN_GRANTED;) {
        futex_sleep(&t->turn, turn, turn == TURN_WATCHING ? WATCH_NS : 0);
        uint64_t now = token;
        if (now & 1 && now == seen && take_blocked_loan(t, now))
            return;
        seen = now;
    }
}

void token_acquire(struct thread *t)
{
    lock_queue();
    uint64_t now = token;
    bool taken = !first_waiter && now != TOKEN_HELD &&
                 atomic_compare_exchange_strong(&token, &now, TOKEN_HELD);
    if (!taken)
        enqueue(t);
    unlock_queue();
    if (!taken)
        wait_in_queue(t);
    token_taken(t);
}

void token_release(struct thread *t)
{
    keyframe_save_registers(t);
    t->steps_left = 0;
    token_holder = NULL;
    lock_queue();
    struct thread *next = dequeue();
    if (next)
        next->turn = TURN_GRANTED;
    else
        token = TOKEN_FREE;
    unlock_queue();
    if (next)
        futex_wake_all(&next->turn);
}

void token_lend(struct thread *t)
{
    keyframe_save_registers(t);
    struct thread *first = first_waiter;
    unsigned waiting = TURN_WAITING;
    if (first && atomic_compare_exchange_strong(&first->turn, &waiting, TURN_WATCHING))
        futex_wake_all(&first->turn);
    token_holder = NULL;
    t->loan = 2 * ++loans + 1;
    atomic_store_explicit(&token, t->loan, memory_order_release);
}

void token_reclaim(struct thread *t)
{
    if (atomic_compare_exchange_strong(&token, &t->loan, TOKEN_HELD))
        token_holder = t;
    else
        token_acquire(t);
}

bool token_wanted(void)
{
    return atomic_load_explicit(&first_waiter, memory_order_relaxed) != NULL;
}

bool slice_is_over(void)
{
    return token_wanted() && __builtin_ia32_rdtsc() > slice_end;
}

void token_yield(struct thread *t)
{
    windows_close(t);
    token_release(t);
    token_acquire(t);
}
