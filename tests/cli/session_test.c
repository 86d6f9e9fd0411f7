// What the session promises to commands that live in other files.
#include "cli/prompt/session.h"
#include "support/unit.h"

struct travels {
    unsigned changes;
};

static unsigned releases;

static void count_change(void *state, struct session *session)
{
    (void)session;
    ((struct travels *)state)->changes++;
}

static void count_release(void *state)
{
    (void)state;
    releases++;
}

static const struct session_part travel_part = {sizeof(struct travels), count_change,
                                                count_release};

// Like a move back in time, to when the first thread did not exist.
static struct error *run_rewind(struct session *session, const struct prompt_call *call)
{
    const struct travels *travels = session_state(session, &travel_part);
    struct target *target = session->evidence->target;
    target->threads.items[0] = target->threads.items[--target->threads.count];
    session_target_changed(session, true);
    text_print(session->out, "%s(%s) %u\n", call->name, call->arguments, travels->changes);
    return NULL;
}

static const struct prompt_command rewind_command = {
    .names = "!rewind rewind-", .usage = "!rewind", .summary = "", .run = run_rewind};
REGISTER(prompt_commands, rewind_command);

static void keep(struct target *target)
{
    (void)target;
}

static void expect_output(struct session *session, const char *line, const char *expected)
{
    SCOPED(free) char *written = NULL;
    size_t size;
    struct text out = {open_memstream(&written, &size), false};
    assert_ok(session_execute(session, line, &out));
    fclose(out.stream);
    assert_string_equal(written, expected);
}

TEST(a_command_keeps_state_and_changes_the_threads)
{
    static const struct target_ops ops = {.destroy = keep};
    struct target target = {.ops = &ops, .kind = "model", .cpu = CPU_X86};
    for (int64_t id = 10; id < 14; id++)
        vec_push(&target.threads, (struct thread){.id = id});
    struct evidence evidence = {.target = &target};
    evidence.symbols = symbols_create(&target, &evidence.symbol_options);
    evidence.unwinder = unwinder_create(&target, evidence.symbols);
    struct session session;
    session_init(&session, &evidence, "model");

    expect_output(&session, "~3s; REWIND a b ; ~.", "!rewind(a b) 1\n.  0  Id: d (0n13)\n");
    expect_output(&session, "rewind- \"x;y\"; ? @$tid",
                  "rewind-(\"x;y\") 2\nEvaluate expression: 12 = 0000000c\n");
    expect_output(&session, "~*e !rewind", "\n.  0  Id: c (0n12)\n!rewind() 3\n");
    session_deinit(&session);
    assert_int_equal(releases, 1);
    evidence_close(&evidence);
}

TEST(aarch64_registers_have_their_own_names)
{
    static const struct target_ops ops = {.destroy = keep};
    struct target target = {.ops = &ops, .kind = "model", .cpu = CPU_AARCH64};
    struct registers *registers = &vec_push(&target.threads, (struct thread){.id = 1})->registers;
    registers_set(registers, A64_X0, 0x1122334455667788);
    registers_set(registers, A64_LR, 0x40);
    struct evidence evidence = {.target = &target};
    struct session session;
    session_init(&session, &evidence, "model");
    expect_output(&session, "r x0, w0, lr x30",
                  "x0=1122334455667788 w0=55667788 lr=0000000000000040 x30=0000000000000040\n");
    session_deinit(&session);
    evidence_close(&evidence);
}

UNIT_TESTS(session, cmocka_unit_test(a_command_keeps_state_and_changes_the_threads),
           cmocka_unit_test(aarch64_registers_have_their_own_names));
