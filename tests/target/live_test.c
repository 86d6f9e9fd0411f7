#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/unit.h"
#include "target/open.h"

// Shared with a child that counts both here and on its stack.
struct board {
    volatile uint64_t count, stack_address;
};

static __attribute__((no_sanitize("address"))) _Noreturn void count_forever(struct board *board)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    volatile uint64_t on_stack = 0;
    board->stack_address = (uintptr_t)&on_stack;
    for (;;)
        board->count = ++on_stack;
}

static void await_progress(const struct board *board)
{
    for (uint64_t seen = board->count; board->count < seen + 2;)
        usleep(100);
}

static struct target *open_counter(struct board **board, struct target_options options)
{
    *board = mmap(NULL, sizeof **board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (!child)
        count_forever(*board);
    await_progress(*board);
    SCOPED(free) char *name = xasprintf("%d", child);
    struct target *target;
    assert_ok(target_open(name, &options, &target));
    return target;
}

static void finish(struct target *target, const struct board *board)
{
    pid_t child = (pid_t)target->pid;
    target_destroy(target);
    await_progress(board);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static uint64_t word_at(struct target *target, uint64_t address)
{
    uint64_t word;
    assert_true(target_read_pointer(target, address, &word));
    return word;
}

TEST(the_stack_is_from_the_stop_and_the_rest_is_current)
{
    struct board *board;
    struct target *target = open_counter(&board, (struct target_options){.sample_ns = 100000000});
    uint64_t at_stop = word_at(target, board->stack_address);
    await_progress(board);
    assert_int_equal(word_at(target, board->stack_address), at_stop);
    assert_true(word_at(target, (uintptr_t)&board->count) > at_stop);
    assert_int_equal(target->threads.items[0].state, THREAD_RUNNING);
    assert_in_range(target->threads.items[0].sampled_cpu_ns, 1, target->sample_ns);
    finish(target, board);
}

TEST(kept_stopped_until_destroyed)
{
    struct board *board;
    struct target *target = open_counter(&board, (struct target_options){.keep_stopped = true});
    uint64_t at_stop = word_at(target, (uintptr_t)&board->count);
    usleep(20000);
    assert_int_equal(board->count, at_stop);
    finish(target, board);
}

UNIT_TESTS(live, cmocka_unit_test(the_stack_is_from_the_stop_and_the_rest_is_current),
           cmocka_unit_test(kept_stopped_until_destroyed));
