#include "cli/prompt/complete.h"

#include "base/strings.h"
#include "cli/prompt/table.h"
#include "cli/prompt/words.h"

enum {
    MOST_CHOICES = 20000
};

// Names come from the target, and what is completed goes to the terminal as it is.
static bool is_typeable(const char *text)
{
    for (; *text; text++)
        if (*text <= ' ' || *text > '~' || *text == ';')
            return false;
    return true;
}

static void offer(struct completion *completion, const char *prefix, const char *name)
{
    SCOPED(free) char *choice = xasprintf("%s%s", prefix, name);
    if (strncasecmp(choice, completion->typed, strlen(completion->typed)) == 0 &&
        is_typeable(choice))
        vec_push(&completion->choices, arena_strdup(&completion->arena, choice));
}

static void offer_commands(struct completion *completion)
{
    size_t count;
    const struct prompt_name *names = prompt_names(&count);
    for (size_t i = 0; i < count; i++) {
        offer(completion, "", names[i].name);
        if (names[i].name[0] == '!' && *completion->typed)
            offer(completion, "", names[i].name + 1);
    }
}

static bool offer_symbol(const struct symbol *symbol, void *context)
{
    struct completion *completion = context;
    const char *typed = completion->typed, *bang = strchr(typed, '!');
    SCOPED(free) char *module = xasprintf("%.*s", bang ? (int)(bang + 1 - typed) : 0, typed);
    offer(completion, module, symbol->name);
    completion->truncated = completion->choices.count >= MOST_CHOICES;
    return !completion->truncated;
}

static void offer_operands(struct session *session, struct completion *completion)
{
    const struct target *target = session->evidence->target;
    const struct cpu_info *cpu = cpu_info(target->cpu);
    if (*completion->typed == '@') {
        for (unsigned i = 0; i < cpu->register_count; i++)
            offer(completion, "@", cpu->register_names[i]);
        return;
    }
    vec_each (module, &target->modules)
        offer(completion, module->name, "!");
    if (*completion->typed)
        symbols_search(session->evidence->symbols,
                       arena_printf(&completion->arena, "%s*", completion->typed), offer_symbol,
                       completion);
}

// Whether a command's name is expected at `word`: first, or after help or ~*e.
static bool begins_command(const char *start, const char *word)
{
    if (*start == '~') {
        start += strspn(start, "~*.#0123456789");
        take_word(&start, "e");
    }
    take_word(&start, "help");
    return start >= word;
}

static int compare_choices(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void completion_find(struct session *session, const char *line, struct completion *out)
{
    const char *separator = strrchr(line, ';'), *word = strchr(line, '\0');
    const char *start = skip_spaces(separator ? separator + 1 : line);
    while (word > start && !strchr(" \t()[+*/,=&|?", word[-1]))
        word--;
    out->typed = arena_strdup(&out->arena, word);
    if (begins_command(start, word))
        offer_commands(out);
    else
        offer_operands(session, out);

    vec_sort(&out->choices, compare_choices);
    size_t kept = 0;
    vec_each (choice, &out->choices)
        if (!kept || !string_equal(*choice, out->choices.items[kept - 1]))
            out->choices.items[kept++] = *choice;
    out->choices.count = kept;
}

void completion_deinit(struct completion *completion)
{
    vec_deinit(&completion->choices);
    arena_deinit(&completion->arena);
}

size_t completion_shared_length(const struct completion *completion)
{
    if (!completion->choices.count || completion->truncated)
        return 0;
    const char *first = completion->choices.items[0], *last = *vec_last(&completion->choices);
    size_t length = 0;
    while (first[length] && first[length] == last[length])
        length++;
    return length;
}
