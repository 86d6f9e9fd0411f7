#include "threads/rules.h"

#include <stdio.h>
#include <string.h>

#include "base/decode.h"
#include "base/file.h"
#include "base/strings.h"
#include "support/unit.h"

enum {
    MAX_FRAMES = 16
};

static char *trim(char *text)
{
    text += strspn(text, " ");
    while (string_ends(text, " "))
        text[strlen(text) - 1] = '\0';
    return text;
}

// Splits `text` at `mark`, and returns what follows that, or NULL.
static char *split(char *text, const char *mark)
{
    char *found = strstr(text, mark);
    if (!found)
        return NULL;
    *found = '\0';
    return found + strlen(mark);
}

// [~][module!]function[+offset][@@file.c]
static struct frame parse_frame(char *text)
{
    struct frame frame = {.stale = *text == '~'};
    text += frame.stale;
    if (string_ends(text, ".c"))
        frame.file = split(text, "@@");
    const char *offset = split(text, "+0x");
    frame.has_offset = offset != NULL;
    frame.offset = offset ? strtoull(offset, NULL, 16) : 0;
    char *function = split(text, "!");
    frame.module = function ? text : NULL;
    frame.function = function ? function : text;
    if (string_equal(frame.function, "??"))
        frame.function = NULL;
    return frame;
}

// Reads a stack written as in stacks.txt.
static struct reading read_stack(struct rules *rules, const char *written)
{
    SCOPED(free) char *copy = xstrdup(written);
    static const struct target_ops no_memory = {0};
    struct target target = {.ops = &no_memory,
                            .os = strstr(written, "vmlinux!") ? OS_LINUX_KERNEL
                                  : strstr(written, "ntdll!") ? OS_WINDOWS
                                                              : OS_LINUX};
    struct thread thread = {0};
    char *rest = trim(copy);
    if (*rest == '[') {
        thread.name = rest + 1;
        rest = split(rest, "]");
    }
    struct frame frames[MAX_FRAMES];
    struct stack stack = {.frames = frames};
    while (rest && *rest) {
        char *text = trim(strsep(&rest, "|"));
        assert_true(stack.count < MAX_FRAMES);
        if (string_equal(text, "..."))
            stack.end = STACK_END_LOST;
        else
            frames[stack.count++] = parse_frame(text);
    }
    return rules_read(rules, &target, &thread, &stack);
}

static char *describe(struct reading reading)
{
    if (reading.role)
        return xstrdup(reading.role);
    static const char *const tops[] = {"running", "wait", "lock"};
    return xasprintf("- %s%s%s%s%s%s%s", tops[reading.top],
                     reading.marks & MARK_FINALIZER ? " finalizer" : "",
                     reading.marks & MARK_WAITS_FOR_GC ? " waits-for-gc" : "",
                     reading.marks & MARK_SUSPENDS_FOR_GC ? " suspends-for-gc" : "",
                     reading.marks & MARK_WAITS_FOR_TASK ? " waits-for-task" : "",
                     reading.pool ? " pool=" : "", reading.pool ? reading.pool : "");
}

TEST(composed_stacks_are_read_as_labelled)
{
    const char *root = getenv("HINDCAST_ROOT");
    assert_non_null(root);
    SCOPED(free) char *path = xasprintf("%s/tests/rules/stacks.txt", root);
    DEFER(buffer_deinit) struct buffer text = {0};
    assert_ok(file_read(path, &text));
    for (char *at = text.data; (at = strstr(at, "\n "));)
        *at = ' ';

    SCOPED(rules_destroy) struct rules *rules = rules_create();
    size_t cases = 0;
    size_t wrong = 0;
    for (char *rest = text.data, *line; (line = decode_next_line(&rest));) {
        if (!*line || *line == '#')
            continue;
        const char *stack = split(line, ": ");
        SCOPED(free) char *found = describe(read_stack(rules, stack));
        cases++;
        if (!string_equal(found, line)) {
            print_error("`%s`, not `%s`: %s\n", found, line, stack);
            wrong++;
        }
    }
    assert_true(cases > 50);
    assert_int_equal(wrong, 0);
}

TEST(the_first_frame_follows_the_waiting_code)
{
    SCOPED(rules_destroy) struct rules *rules = rules_create();
    const char *locked = "libc.so.6!?? | pthread_mutex_lock | std::mutex::lock | pay | main";
    assert_int_equal(read_stack(rules, locked).first_frame, 3);
    assert_int_equal(read_stack(rules, "pay | main").first_frame, 0);
    assert_int_equal(read_stack(rules, "poll").first_frame, 1);
}

TEST(a_users_rule_comes_first_and_keeps_the_whole_stack_test)
{
    SCOPED(rules_destroy) struct rules *rules = rules_create();
    const char *idle = "pthread_cond_wait | app!Queue<Job>::pop | app!worker | start_thread";
    assert_null(read_stack(rules, idle).role);
    assert_ok(rules_add_text(rules, "mine",
                             "hindcast-rules 1\n"
                             "idle job runner # ours\n"
                             "  through Queue::{pop,peek}\n"
                             "  from App.exe!worker\n"
                             "  pool app!worker\n"
                             "idle cache\n"
                             "  from aeMain\n"));
    assert_string_equal(read_stack(rules, idle).role, "job runner");
    assert_string_equal(read_stack(rules, "epoll_wait | aeMain").role, "cache");
    struct reading busy = read_stack(rules, "pthread_cond_wait | app!job | app!worker");
    assert_null(busy.role);
    assert_ptr_equal(busy.pool, read_stack(rules, idle).pool);
    assert_null(read_stack(rules, "pthread_mutex_lock | app!worker").role);
    assert_null(read_stack(rules, "app!worker").role);
}

TEST(a_faulty_file_names_its_line_and_changes_nothing)
{
    static const char *const cases[][2] = {
        {"idle a\n form b\n", "f:4: unknown keyword `form`"},
        {"idle a\n\nidle b\n from c\n", "f:3: the rule `a` names no dispatcher"},
        {"from b\n", "f:3: `from` is outside a rule"},
        {"idle\n", "f:3: nothing follows `idle`"},
        {"wait \"a b\n", "f:3: a quote is not closed"},
        {"wait \"\"\n", "f:3: a word is empty"},
        {"wait a!\n", "names no function"},
        {"wait !a\n", "has no module"},
        {"wait a!b+0x12\n", "has an offset"},
        {"wait b()\n", "has a parameter list"},
        {"mark fast a\n", "needs a known mark"},
        {"scope user\n", "unknown scope"},
        {"idle a\n frameless\n", "is frameless"},
        {"idle a\n from b\n at-most c d\n", "needs a number"},
        {"wait {a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b}\n", "too many spellings"},
    };
    SCOPED(rules_destroy) struct rules *rules = rules_create();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(free) char *text = xasprintf("hindcast-rules 1\nwait nap\n%s", cases[i][0]);
        struct error *err = rules_add_text(rules, "f", text);
        assert_true(err && err->remedy);
        assert_fails_with(err, cases[i][1]);
        assert_int_equal(read_stack(rules, "nap").top, READING_NO_WAIT);
    }
    assert_fails_with(rules_add_text(rules, "f", ""), "f:1: not a rule file");
    assert_fails_with(rules_add_text(rules, "f", "hindcast-rules 2\n"), "in format 2");
    assert_fails_with(rules_add_file(rules, "absent.rules"), "absent.rules");
}

UNIT_TESTS(rules, cmocka_unit_test(composed_stacks_are_read_as_labelled),
           cmocka_unit_test(the_first_frame_follows_the_waiting_code),
           cmocka_unit_test(a_users_rule_comes_first_and_keeps_the_whole_stack_test),
           cmocka_unit_test(a_faulty_file_names_its_line_and_changes_nothing));
