#include "cli/prompt/editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <sys/stat.h>

#include "cli/prompt/complete.h"
#include "cli/prompt/words.h"

enum {
    HISTORY_LINES = 1000,
    CHOICES_SHOWN = 60,
    SCREEN_COLUMNS = 80,
};

struct editor {
    struct session *session;
    struct text screen;
    EditLine *line;
    History *history;
    char *history_path; // NULL if there is nowhere to keep it
    char prompt[32];
    bool cancelled;
};

static struct editor *editor_of(EditLine *line)
{
    struct editor *editor;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static char *prompt_text(EditLine *line)
{
    struct editor *editor = editor_of(line);
    snprintf(editor->prompt, sizeof editor->prompt, "0:%03zu> ", editor->session->thread);
    return editor->prompt;
}

static void list_choices(struct text *screen, const struct completion *completion)
{
    size_t shown = MIN(completion->choices.count, CHOICES_SHOWN), width = 0;
    for (size_t i = 0; i < shown; i++)
        width = MAX(width, strlen(completion->choices.items[i]) + 2);
    size_t columns = width < SCREEN_COLUMNS ? SCREEN_COLUMNS / MAX(width, 1U) : 1;
    for (size_t i = 0; i < shown; i++)
        text_print(screen, i % columns ? "%-*s" : "\n%-*s", columns > 1 ? (int)width : 0,
                   completion->choices.items[i]);
    if (shown < completion->choices.count)
        text_print(screen, "\n(and %s%s more)", completion->truncated ? "over " : "",
                   text_count(completion->choices.count - shown).string);
    text_print(screen, "\n");
}

static unsigned char complete_key(EditLine *line, int key)
{
    (void)key;
    struct editor *editor = editor_of(line);
    const LineInfo *info = el_line(line);
    SCOPED(free) char *before = xasprintf("%.*s", (int)(info->cursor - info->buffer), info->buffer);
    DEFER(completion_deinit) struct completion completion = {0};
    completion_find(editor->session, before, &completion);
    if (!completion.choices.count)
        return CC_REFRESH_BEEP;
    size_t typed = strlen(completion.typed), shared = completion_shared_length(&completion);
    if (shared <= typed && completion.choices.count > 1) {
        list_choices(&editor->screen, &completion);
        return CC_REDISPLAY;
    }
    el_deletestr(line, (int)typed);
    el_insertstr(line, arena_strndup(&completion.arena, completion.choices.items[0], shared));
    return CC_REFRESH;
}

static unsigned char cancel_key(EditLine *line, int key)
{
    (void)key;
    editor_of(line)->cancelled = true;
    return CC_NEWLINE;
}

// Makes the folders that are missing, for this user alone. libedit gives the file mode 0600.
static char *prepare_history_path(void)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    char *path = state && *state == '/' ? xasprintf("%s/hindcast/history", state)
                 : home && *home == '/' ? xasprintf("%s/.local/state/hindcast/history", home)
                                        : NULL;
    for (char *slash = path; slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return path;
}

static void bind_keys(EditLine *line)
{
    el_set(line, EL_EDITOR, "emacs");
    el_set(line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_source(line, NULL); // the user's ~/.editrc
    el_set(line, EL_ADDFN, "complete", "Complete a command or symbol", complete_key);
    el_set(line, EL_BIND, "^I", "complete", NULL);
    // While a line is edited Ctrl-C is a key: a signal could fall between two reads and be lost.
    el_set(line, EL_SETTY, "-d", "intr=", NULL);
    el_set(line, EL_ADDFN, "cancel", "Discard the line", cancel_key);
    el_set(line, EL_BIND, "^C", "cancel", NULL);
}

struct editor *editor_create(struct session *session, FILE *screen)
{
    setlocale(LC_CTYPE, "");
    SCOPED(editor_destroy) struct editor *editor = xcalloc(1, sizeof *editor);
    editor->session = session;
    editor->screen = text_on(screen);
    editor->line = el_init("hindcast", stdin, screen, stderr);
    editor->history = history_init();
    if (!editor->line || !editor->history)
        return NULL;

    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    history(editor->history, &event, H_SETUNIQUE, 1);
    if ((editor->history_path = prepare_history_path()))
        history(editor->history, &event, H_LOAD, editor->history_path);
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_PROMPT, prompt_text);
    el_set(editor->line, EL_SIGNAL, 1);
    bind_keys(editor->line);
    return TAKE(editor);
}

void editor_destroy(struct editor *editor)
{
    if (!editor)
        return;
    if (editor->line)
        el_end(editor->line);
    if (editor->history)
        history_end(editor->history);
    free(editor->history_path);
    free(editor);
}

static void remember(struct editor *editor, const char *line)
{
    HistEvent event;
    history(editor->history, &event, H_ENTER, line);
    if (editor->history_path &&
        history(editor->history, &event, H_SAVE, editor->history_path) < 0) {
        command_say("cannot write %s: the history lasts for this session only",
                    editor->history_path);
        free(TAKE(editor->history_path));
    }
}

const char *editor_read(struct editor *editor)
{
    for (;;) {
        int count;
        editor->cancelled = false;
        const char *line = el_gets(editor->line, &count);
        if (editor->cancelled || (count < 0 && errno == EINTR)) {
            text_print(&editor->screen, "^C\n");
            continue;
        }
        if (!line)
            text_print(&editor->screen, "\n");
        else if (*skip_spaces(line))
            remember(editor, line);
        return line;
    }
}
