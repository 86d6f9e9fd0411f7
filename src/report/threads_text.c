#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/strings.h"
#include "report/fold.h"
#include "report/threads.h"
#include "threads/phrase.h"

enum {
    SCREEN_LINES = 60,
    COMMAND_WIDTH = 60,
};

// How many of each thing are shown.
struct detail {
    size_t findings, exhibits, exhibit_frames; // an exhibit is a stack that proves a finding
    size_t groups, group_frames;
    size_t mentions; // further groups, a line each
    size_t notes;
};

// The report takes the first level at which it fits the screen. Level 0 is for --all.
static const struct detail levels[] = {
    {SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX, 0, SIZE_MAX},
    {8, 6, 16, 16, 16, 10, 6},
    {8, 5, 10, 12, 8, 10, 5},
    {6, 4, 8, 7, 6, 12, 4},
    {6, 4, 6, 4, 5, 12, 3},
    {5, 3, 5, 2, 4, 10, 3},
    {4, 2, 4, 0, 0, 6, 2},
    {3, 2, 2, 0, 0, 3, 2},
    {3, 1, 2, 0, 0, 2, 1},
    {1, 2, 2, 0, 0, 2, 1},
};

struct page {
    struct text *text;
    const struct triage *triage;
    const struct detail *detail;
    bool all;
    struct arena arena;
};

static void page_deinit(struct page *page)
{
    arena_deinit(&page->arena);
}

static struct page page_for(struct text *text, const struct threads_layout *layout)
{
    return (struct page){text, layout->triage, &levels[layout->level], .all = layout->level == 0};
}

static const struct triaged_thread *thread_at(const struct page *page, size_t index)
{
    return &page->triage->threads.items[index];
}

static bool wait_alike(const struct page *page, const index_vec *threads)
{
    const struct wait *first = &thread_at(page, threads->items[0])->blocked.wait;
    vec_each (index, threads) {
        const struct wait *wait = &thread_at(page, *index)->blocked.wait;
        if (wait->kind != first->kind || wait->address != first->address ||
            wait->owner != first->owner)
            return false;
    }
    return true;
}

static bool await_alike(const struct page *page, const index_vec *threads)
{
    vec_each (index, threads)
        if (!string_equal(thread_at(page, *index)->awaits,
                          thread_at(page, threads->items[0])->awaits))
            return false;
    return true;
}

static const char *group_title(struct page *page, const index_vec *threads)
{
    const char *names = phrase_threads(&page->arena, page->triage, threads);
    if (threads->count == 1)
        return arena_printf(&page->arena, "Thread %s", names);
    return arena_printf(&page->arena, "%s threads (%s)", text_count(threads->count).string, names);
}

static const char *group_state(struct page *page, const index_vec *threads)
{
    const struct triaged_thread *first = thread_at(page, threads->items[0]);
    if (first->class == CLASS_IDLE)
        return arena_printf(&page->arena, "idle (%s)", first->reading.role);
    if (first->thread->state == THREAD_EXITED)
        return "exited";
    if (first->awaits)
        return arena_printf(&page->arena, "waiting%s %s",
                            await_alike(page, threads) ? "" : ", the first of them", first->awaits);
    if (first->class != CLASS_BLOCKED || first->blocked.wait.kind == WAIT_NONE)
        return thread_class_name(first->class);
    if (!wait_alike(page, threads))
        return "blocked, not all on the same thing";
    return arena_printf(&page->arena, "waiting %s",
                        phrase_wait(&page->arena, page->triage, &first->blocked));
}

static void write_members(struct page *page, const index_vec *threads)
{
    DEFER(buffer_deinit) struct buffer names = {0};
    bool alike = wait_alike(page, threads);
    vec_each (index, threads) {
        const struct triaged_thread *thread = thread_at(page, *index);
        const char *name = phrase_thread(&page->arena, thread);
        if (!alike && thread->blocked.wait.kind != WAIT_NONE)
            text_print(page->text, "    %s waits %s\n", name,
                       phrase_wait(&page->arena, page->triage, &thread->blocked));
        else if (thread->awaits && !await_alike(page, threads))
            text_print(page->text, "    %s waits %s\n", name, thread->awaits);
        else
            buffer_printf(&names, "%s%s", names.size ? ", " : "", name);
    }
    if (names.size)
        fold_paragraph(page->text, TEXT_FAINT, "    threads: ", names.data, 6);
}

// The frame to begin with: the call by which the program went into its wait, or its crash.
static size_t first_shown(const struct triaged_thread *thread)
{
    size_t first = thread->reading.first_frame;
    if (thread->class == CLASS_CRASHED || first >= thread->stack.count)
        first = 0;
    first = first_own_frame(&thread->stack, first);
    return first ? first - 1 : 0;
}

static void write_group(struct page *page, const index_vec *threads, size_t frames)
{
    const struct triaged_thread *first = thread_at(page, threads->items[0]);
    fold_paragraph(page->text, TEXT_STRONG,
                   arena_printf(&page->arena, "  %s: ", group_title(page, threads)),
                   group_state(page, threads), 6);
    if (page->all && threads->count > 1)
        write_members(page, threads);
    fold_stack(page->text, &first->stack, first_shown(first), frames);
}

typedef VEC(index_vec) exhibit_vec;

static void exhibits_deinit(exhibit_vec *exhibits)
{
    vec_each (exhibit, exhibits)
        vec_deinit(exhibit);
    vec_deinit(exhibits);
}

// Splits threads by stack, in their order, and adds up to `most` exhibits in all.
static void add_exhibits(const struct page *page, const index_vec *threads, size_t most,
                         exhibit_vec *exhibits)
{
    DEFER(map_deinit) struct map by_group = {0};
    vec_each (index, threads) {
        union map_value *slot = map_slot(&by_group, thread_at(page, *index)->group);
        if (!slot->number && exhibits->count < most) {
            vec_push(exhibits, (index_vec){0});
            slot->number = exhibits->count;
        }
        if (slot->number)
            vec_push(&exhibits->items[slot->number - 1], *index);
    }
}

static const char *finding_title(struct page *page, const struct finding *finding)
{
    char *title = arena_printf(&page->arena, "%s: ", finding->kind);
    for (char *at = title; *at; at++)
        *at = (char)(*at == '-' ? ' ' : toupper((unsigned char)*at));
    return title;
}

// Writes the finding, unless the page has no text, and marks the threads whose stacks it shows.
static void present_finding(struct page *page, const struct finding *finding, bool *shown)
{
    DEFER(exhibits_deinit) exhibit_vec all = {0};
    add_exhibits(page, &finding->threads, page->detail->exhibits, &all);
    add_exhibits(page, &finding->behind, page->detail->exhibits, &all);
    if (page->text) {
        text_print(page->text, "\n");
        fold_paragraph(page->text, TEXT_ALARM, finding_title(page, finding), finding->summary, 2);
    }
    bool spaced = false;
    vec_each (exhibit, &all) {
        bool is_new = false;
        vec_each (index, exhibit) {
            is_new |= !shown[*index];
            shown[*index] = true;
        }
        if (!is_new || !page->text)
            continue;
        text_own_lines(page->text, spaced ? "" : "\n");
        spaced = true;
        write_group(page, exhibit, page->detail->exhibit_frames);
    }
}

// Returns, for the caller to free, a flag for each thread whose stack the findings show.
static bool *present_findings(struct page *page)
{
    const finding_vec *findings = &page->triage->findings;
    bool *shown = xcalloc(page->triage->threads.count + 1, sizeof *shown);
    for (size_t i = 0; i < MIN(findings->count, page->detail->findings); i++)
        present_finding(page, &findings->items[i], shown);
    return shown;
}

static void write_heading(struct page *page)
{
    static const enum thread_class order[] = {CLASS_CRASHED, CLASS_BLOCKED, CLASS_RUNNING,
                                              CLASS_WAITING, CLASS_IDLE,    CLASS_UNKNOWN};
    const struct triage *triage = page->triage;
    const struct target *target = triage->target;
    DEFER(buffer_deinit) struct buffer line = {0};
    buffer_puts(&line, target->kind);
    if (target->pid)
        buffer_printf(&line, "%s %" PRId64,
                      string_ends(target->kind, "process") ? "" : " of process", target->pid);
    if (target->command)
        buffer_printf(&line, " (%.*s%s)", COMMAND_WIDTH, target->command,
                      strlen(target->command) > COMMAND_WIDTH ? "..." : "");
    if (triage->threads.count)
        buffer_printf(&line, ": %s", phrase_count(&page->arena, triage->threads.count, "thread"));
    for (size_t i = 0; i < COUNT_OF(order); i++)
        if (triage->class_counts[order[i]])
            buffer_printf(&line, ", %s %s", text_count(triage->class_counts[order[i]]).string,
                          thread_class_name(order[i]));
    fold_paragraph(page->text, TEXT_PLAIN, "", line.data, 2);
}

static void write_omission(struct page *page, size_t count, size_t most, const char *noun)
{
    if (count > most)
        text_styled(page->text, TEXT_FAINT, "  ... and %s\n",
                    phrase_count(&page->arena, count - most, noun));
}

void threads_text_findings(struct text *text, const struct threads_layout *layout)
{
    DEFER(page_deinit) struct page page = page_for(text, layout);
    const struct triage *triage = page.triage;
    write_heading(&page);
    free(present_findings(&page));
    write_omission(&page, triage->findings.count, page.detail->findings, "more finding");
    if (!triage->findings.count)
        text_styled(text, triage->observations.count ? TEXT_STRONG : TEXT_GOOD, "\n%s\n",
                    triage->threads.count &&
                            triage->class_counts[CLASS_IDLE] == triage->threads.count
                        ? "No findings: every thread is idle."
                        : "No findings: nothing here proves a problem.");
    for (size_t i = 0; i < MIN(triage->observations.count, page.detail->notes); i++) {
        text_own_lines(text, i ? "" : "\n");
        fold_paragraph(text, TEXT_STRONG, "Observed: ", triage->observations.items[i].summary, 2);
    }
    write_omission(&page, triage->observations.count, page.detail->notes, "more observation");
}

static void write_mention(struct page *page, const index_vec *threads)
{
    const struct triaged_thread *first = thread_at(page, threads->items[0]);
    text_styled(page->text, TEXT_STRONG, "  %s: ", group_title(page, threads));
    text_print(page->text, "%s%s\n", thread_class_name(first->class),
               phrase_place(&page->arena, first));
}

static void write_suspects(struct page *page, const bool *shown)
{
    DEFER(vec_deinit) index_vec threads = {0};
    size_t written = 0, omitted_groups = 0, omitted_threads = 0;
    vec_each (group, &page->triage->suspects) {
        threads.count = 0;
        vec_each (index, &page->triage->groups.items[*group].threads)
            if (!shown[*index])
                vec_push(&threads, *index);
        if (!threads.count)
            continue;
        if (!written)
            text_print(page->text, "\n%s, most suspicious first:\n",
                       page->triage->findings.count ? "Other threads" : "Threads");
        if (written < page->detail->groups) {
            write_group(page, &threads, page->detail->group_frames);
        } else if (written - page->detail->groups < page->detail->mentions) {
            write_mention(page, &threads);
        } else {
            omitted_groups++;
            omitted_threads += threads.count;
        }
        written++;
    }
    if (omitted_groups)
        text_styled(page->text, TEXT_FAINT, "  ... and %s with %s\n",
                    phrase_count(&page->arena, omitted_threads, "more thread"),
                    phrase_count(&page->arena, omitted_groups, "stack"));
}

static void write_idle(struct page *page)
{
    DEFER(buffer_deinit) struct buffer roles = {0};
    vec_each (role, &page->triage->roles)
        buffer_printf(&roles, "%s%s %s", roles.size ? ", " : "", text_count(role->count).string,
                      role->role);
    if (roles.size)
        fold_paragraph(page->text, TEXT_STRONG, "Idle: ", roles.data, 2);
    vec_each (group, &page->triage->groups)
        if (page->all && thread_at(page, group->threads.items[0])->class == CLASS_IDLE)
            write_group(page, &group->threads, SIZE_MAX);
}

// Notes that ask for symbols come one to a module, and must not crowd out the others.
static void write_notes(struct page *page)
{
    const string_vec *notes = &page->triage->target->notes;
    size_t written = 0;
    for (int asks = 0; asks < 2; asks++)
        vec_each (note, notes)
            if ((strstr(*note, "--symbols") != NULL) == asks && written++ < page->detail->notes)
                fold_paragraph(page->text, TEXT_STRONG, "Note: ", *note, 2);
    write_omission(page, notes->count, page->detail->notes, "more note");
}

void threads_text_rest(struct text *text, const struct threads_layout *layout)
{
    DEFER(page_deinit) struct page page = page_for(NULL, layout);
    SCOPED(free) bool *shown = present_findings(&page);
    page.text = text;
    write_suspects(&page, shown);
    text_print(text, "\n");
    write_idle(&page);
    write_notes(&page);
    if (!page.all && page.triage->threads.count)
        text_styled(text, TEXT_FAINT,
                    "Idle threads and library frames are folded; --all shows everything.\n");
}

static bool fits_screen(const struct threads_layout *layout)
{
    SCOPED(free) char *data = NULL;
    size_t size = 0, lines = 0;
    struct text draft = {.stream = open_memstream(&data, &size)};
    if (!draft.stream)
        return true;
    threads_text_findings(&draft, layout);
    threads_text_rest(&draft, layout);
    fclose(draft.stream);
    for (size_t i = 0; i < size; i++)
        lines += data[i] == '\n';
    return lines <= SCREEN_LINES;
}

struct threads_layout threads_text_layout(const struct triage *triage, bool all)
{
    struct threads_layout layout = {triage, all ? 0 : 1};
    while (!all && layout.level + 1 < COUNT_OF(levels) && !fits_screen(&layout))
        layout.level++;
    return layout;
}
