// Rule files. A refused one leaves the rules as they were.
#include "fuzz/fuzz.h"
#include "threads/rule_book.h"

FUZZ_TARGET(rules)
{
    static const struct rule_name frames[] = {
        {"libc", "pthread_cond_wait", "pthread_cond_wait.c"},
        {.function = "java.util.concurrent.ThreadPoolExecutor.getTask"},
        {.module = "ntdll"},
    };
    DEFER(rule_book_deinit) struct rule_book book = {0};
    struct cursor input = cursor_over(data, size);
    for (struct cursor part; !(part = fuzz_part(&input)).failed;) {
        SCOPED(free) char *text = fuzz_string(part.data, part.size);
        size_t rules = book.rules.count, entries = book.entries.count;
        if (!fuzz_ok(rule_book_add(&book, "input", text)))
            ASSERT(book.rules.count == rules && book.entries.count == entries);
    }
    vec_each (entry, &book.entries) {
        ASSERT(entry->set < SHARED_SETS + book.rule_sets);
        for (size_t i = 0; i < COUNT_OF(frames); i++)
            rule_pattern_matches(&entry->pattern, &frames[i], entry->strict);
    }
    vec_each (rule, &book.rules)
        ASSERT(rule->role && rule->first_name + rule->name_count <= book.thread_names.count);
}
