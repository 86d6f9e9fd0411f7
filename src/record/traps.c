#include "record/traps.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "record/call_site.h"
#include "record/entry_sites.h"
#include "record/living.h"
#include "record/process_view.h"
#include "record/trap_code.h"
#include "runtime/sys.h"
#include "target/elf_image.h"
#include "target/pagemap.h"
#include "target/proc.h"

enum {
    OP_CALL = 0xe8,
    FARTHEST_PAGE = 1 << 30,
    PAGE_SEARCH_STEP = 64 << 10,
    MOST_STACK_SEARCHED = 1 << 20,
    USER_CODE_SEGMENT = 0x33, // two words after the pc in a signal frame
};

struct trapped {
    struct span text;
    char *path;
    bool is_entry; // else the loader's
    u64_vec sites;
    uint64_t page; // of its trap code, or 0
    bool is_set, is_mapped;
};

struct traps {
    int dir;
    const string_vec *names;
    bool *seen; // by name
    uint32_t nonce;
    VEC(struct trapped) texts;
    struct activity activity;
    u64_vec pages; // of trap code, also of modules that have gone
};

struct traps *traps_create(int dir, const string_vec *names, uint32_t nonce)
{
    struct traps *traps = xmalloc(sizeof *traps);
    *traps = (struct traps){dir, names, xcalloc(names->count, sizeof(bool)), .nonce = nonce};
    return traps;
}

static void drop_unmapped(struct traps *traps)
{
    size_t kept = 0;
    vec_each (trapped, &traps->texts) {
        if (trapped->is_mapped) {
            traps->texts.items[kept++] = *trapped;
        } else {
            free(trapped->path);
            vec_deinit(&trapped->sites);
        }
    }
    traps->texts.count = kept;
}

void traps_forget(struct traps *traps)
{
    vec_each (trapped, &traps->texts)
        trapped->is_mapped = false;
    drop_unmapped(traps);
    traps->pages.count = 0;
}

void traps_destroy(struct traps *traps)
{
    if (!traps)
        return;
    traps_forget(traps);
    vec_deinit(&traps->texts);
    vec_deinit(&traps->pages);
    vec_deinit(&traps->activity.code);
    vec_deinit(&traps->activity.calls);
    free(traps->seen);
    free(traps);
}

// "libz", "libz.so" and "libz.so.1" all mean libz.so.1.2.13.
static bool is_named(const struct module *module, const char *name)
{
    SCOPED(free) char *real = strchr(name, '/') ? realpath(name, NULL) : NULL;
    if (strchr(name, '/'))
        return string_equal(module->path, name) || string_equal(module->path, real);
    size_t length = strlen(name);
    return !strncmp(module->name, name, length) &&
           (!module->name[length] || module->name[length] == '.');
}

static bool is_wanted(struct traps *traps, const struct module *module)
{
    bool wanted = false;
    for (size_t i = 0; i < traps->names->count; i++)
        if (is_named(module, traps->names->items[i]))
            wanted = traps->seen[i] = true;
    return wanted;
}

// A module that was unloaded and loaded again in the same place has lost its traps.
static bool recognise(struct traps *traps, struct target *view, const char *path, struct span text)
{
    vec_each (trapped, &traps->texts) {
        if (trapped->text.start != text.start || trapped->text.end != text.end ||
            !string_equal(trapped->path, path))
            continue;
        uint8_t code[SITE_SIZE] = {0};
        int32_t distance;
        uint64_t site = trapped->sites.count ? trapped->sites.items[0] : 0;
        target_read_some(view, site, code, sizeof code);
        memcpy(&distance, code + 1, sizeof distance);
        if (site)
            trapped->is_set = code[0] == OP_CALL && site + SITE_SIZE + distance == trapped->page;
        return trapped->is_mapped = true;
    }
    return false;
}

static struct error *add_module_text(struct traps *traps, struct target *view,
                                     const struct module *module, struct span text)
{
    if (recognise(traps, view, module->path, text))
        return NULL;
    struct trapped trapped = {text, .is_entry = true, .is_mapped = true};
    SCOPED(free) uint8_t *bytes = xmalloc(text.end - text.start);
    if (!target_read(view, text.start, bytes, text.end - text.start))
        return error_new("its code cannot be read");
    TRY(entry_sites_find(view, module, text, bytes, &trapped.sites));
    trapped.path = xstrdup(module->path);
    vec_push(&traps->texts, trapped);
    return NULL;
}

// Debuggers learn of libraries through the same empty function.
static struct error *add_loader(struct traps *traps, struct target *view,
                                const struct module *loader)
{
    vec_each (trapped, &traps->texts)
        if (!trapped->is_entry) {
            trapped->is_mapped = true;
            return NULL;
        }
    uint8_t code[16];
    uint64_t hook = process_view_function(view, loader, "_dl_debug_state");
    if (!hook || !target_read(view, hook, code, sizeof code) || !entry_site_is_empty_function(code))
        return error_new("it does not tell when it loads a library");
    struct trapped trapped = {
        {page_down(hook), page_up(hook + SITE_SIZE)}, xstrdup(loader->path), .is_mapped = true};
    vec_push(&trapped.sites, hook);
    vec_push(&traps->texts, trapped);
    return NULL;
}

static bool has_own_pages(int dir, struct span text)
{
    SCOPED(close) int pagemap = proc_open_file(dir, living_thread(dir), "pagemap", O_RDONLY);
    DEFER(vec_deinit) range_vec own = {0};
    pagemap_find(pagemap, PAGES_OWN, text.start, text.end, &own);
    return own.count;
}

struct error *traps_survey(struct traps *traps)
{
    SCOPED(target_destroy) struct target *view = process_view_create(traps->dir);
    struct error *err = NULL;
    vec_each (trapped, &traps->texts)
        trapped->is_mapped = false;
    vec_each (region, &view->regions) {
        const struct module *module = target_module_at(view, region->start);
        struct error *failure = NULL;
        if (!module || !(region->flags & REGION_EXECUTE))
            continue;
        if (!is_wanted(traps, module) && module->start == target_auxv(view, AT_BASE))
            failure = add_loader(traps, view, module);
        else if (is_wanted(traps, module) && region->flags & (REGION_WRITE | REGION_SHARED))
            failure = error_new("its code is writable");
        else if (is_wanted(traps, module))
            failure =
                add_module_text(traps, view, module, (struct span){region->start, region->end});
        if (err)
            error_free(failure);
        else
            err = error_wrap(failure, "%s", module->name);
    }
    drop_unmapped(traps);
    vec_each (trapped, &traps->texts) // discarding those would undo more than our own changes
        if (!err && !trapped->is_set && has_own_pages(traps->dir, trapped->text))
            err =
                error_new("%s: its code has been changed in memory", path_basename(trapped->path));
    return err;
}

bool traps_are_set(const struct traps *traps)
{
    vec_each (trapped, &traps->texts)
        if (!trapped->is_set)
            return false;
    return true;
}

bool traps_saw_module(const struct traps *traps, size_t name)
{
    return traps->seen[name];
}

bool traps_module_is_active(struct traps *traps, const struct cpu_state *threads, size_t count)
{
    range_vec *code = &traps->activity.code;
    code->count = 0;
    vec_each (trapped, &traps->texts) {
        if (trapped->is_entry && trapped->page)
            vec_push(code, (struct range){trapped->page, trapped->page + GUEST_PAGE});
        if (trapped->is_entry)
            vec_push(code, (struct range){trapped->text.start, trapped->text.end});
    }
    return code->count && process_view_shows(traps->dir, threads, count, &traps->activity);
}

static bool waits_at_entry(const struct traps *traps, const struct tracee *thread)
{
    vec_each (trapped, &traps->texts)
        if (trapped->is_entry && page_down(thread->regs.rip) == trapped->page)
            return trap_code_has_saved(thread->regs.rip - trapped->page);
    return false;
}

void traps_note_entries(struct traps *traps, const struct tracee *threads, size_t count)
{
    traps->activity.calls.count = 0;
    for (const struct tracee *thread = threads; thread < threads + count; thread++) {
        uint64_t sp = thread->regs.rsp + sizeof(struct trap_frame);
        struct entering_call call = {.sp = sp + sizeof call.sp};
        if (waits_at_entry(traps, thread) &&
            tracee_read(thread, sp, &call.return_address, sizeof call.return_address))
            vec_push(&traps->activity.calls, call);
    }
}

void traps_unwind_entries(const struct traps *traps, struct tracee *threads, size_t count)
{
    for (struct tracee *thread = threads; thread < threads + count; thread++) {
        struct user_regs_struct regs = thread->regs;
        struct trap_frame frame;
        if (!waits_at_entry(traps, thread) || !tracee_read(thread, regs.rsp, &frame, sizeof frame))
            continue;
        regs.r12 = frame.r12;
        regs.rbx = frame.rbx;
        regs.r11 = frame.r11;
        regs.r10 = frame.r10;
        regs.rdi = frame.rdi;
        regs.rsi = frame.rsi;
        regs.rdx = frame.rdx;
        regs.rcx = frame.rcx;
        regs.rax = frame.rax;
        regs.eflags = frame.flags;
        regs.rip = frame.site;
        regs.rsp += sizeof frame;
        if (!call_site_rewind(thread, &regs) || ptrace(PTRACE_SETREGS, thread->tid, 0, &regs))
            continue;
        error_free(tracee_capture(thread));
        thread->wait_began = 0;
    }
}

static struct error *make_page(struct traps *traps, struct trapped *trapped,
                               struct remote_calls *calls, struct mappings *mappings)
{
    uint64_t page = trapped->text.start;
    mappings->fresh = false;
    do {
        page -= PAGE_SEARCH_STEP;
        if (trapped->text.end - page > FARTHEST_PAGE || page < PAGE_SEARCH_STEP ||
            page > trapped->text.end)
            return error_new("there is no free page near it");
    } while (!mappings_free(mappings, page, page + GUEST_PAGE));
    uint8_t code[GUEST_PAGE];
    trap_code_make(code, trapped->text, traps->nonce, trapped->is_entry);
    TRY(REMOTE_CALL(calls, NULL, mmap, page, GUEST_PAGE, PROT_READ | PROT_EXEC,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, UINT64_MAX));
    vec_push(&traps->pages, page);
    if (!fd_pwrite_all(calls->memory, code, sizeof code, page))
        return error_errno("cannot write to the process");
    trapped->page = page;
    return NULL;
}

static struct error *discard(const struct trapped *trapped, struct remote_calls *calls)
{
    return REMOTE_CALL(calls, NULL, madvise, trapped->text.start,
                       trapped->text.end - trapped->text.start, MADV_DONTNEED);
}

// A page at a time, so that no site is ever half written.
static struct error *patch(const struct trapped *trapped, int memory)
{
    const uint64_t *site = trapped->sites.items, *end = site + trapped->sites.count;
    while (site < end) {
        uint8_t code[GUEST_PAGE];
        uint64_t page = page_down(*site);
        if (!fd_pread_all(memory, code, sizeof code, page))
            return error_errno("cannot read its code");
        for (; site < end && page_down(*site) == page; site++) {
            int32_t distance = (int32_t)(trapped->page - (*site + SITE_SIZE));
            code[*site - page] = OP_CALL;
            memcpy(&code[*site - page + 1], &distance, sizeof distance);
        }
        if (!fd_pwrite_all(memory, code, sizeof code, page))
            return error_errno("cannot change its code");
    }
    return NULL;
}

static struct error *set_one(struct traps *traps, struct trapped *trapped,
                             struct remote_calls *calls, struct mappings *mappings)
{
    TRY(error_wrap(discard(trapped, calls), "its code is locked in memory"));
    if (!trapped->page)
        TRY(make_page(traps, trapped, calls, mappings));
    trapped->is_set = true;
    return patch(trapped, calls->memory);
}

struct error *traps_set(struct traps *traps, struct remote_calls *calls, struct mappings *mappings)
{
    vec_each (trapped, &traps->texts)
        if (!trapped->is_set)
            TRY(error_wrap(set_one(traps, trapped, calls, mappings), "%s",
                           path_basename(trapped->path)));
    return NULL;
}

struct error *traps_clear(struct traps *traps, struct remote_calls *calls)
{
    error_free(traps_survey(traps)); // something else may be where a module was
    vec_each (trapped, &traps->texts) {
        if (trapped->is_set)
            TRY(discard(trapped, calls));
        trapped->is_set = false;
    }
    return NULL;
}

static bool calls_page(int memory, struct span text, uint64_t page)
{
    size_t size = text.end - text.start;
    SCOPED(free) uint8_t *code = xmalloc(size);
    if (!fd_pread_all(memory, code, size, text.start))
        return false;
    for (size_t i = 0; i + SITE_SIZE <= size; i++) {
        int32_t distance;
        memcpy(&distance, code + i + 1, sizeof distance);
        if (code[i] == OP_CALL && text.start + i + SITE_SIZE + distance == page)
            return true;
    }
    return false;
}

static bool is_private_code(const struct mapping *mapping)
{
    return (mapping->region.flags & (REGION_EXECUTE | REGION_WRITE | REGION_SHARED)) ==
           REGION_EXECUTE;
}

void traps_clear_foreign(struct traps *traps, struct remote_calls *calls, struct mappings *mappings)
{
    mappings_refresh(mappings);
    vec_each (mapping, &mappings->all) {
        uint8_t code[GUEST_PAGE];
        struct trapped old = {.page = mapping->region.start};
        if (mapping->inode || !is_private_code(mapping) ||
            mapping->region.end - old.page != sizeof code ||
            !fd_pread_all(calls->memory, code, sizeof code, old.page) ||
            !trap_code_recognise(code, &old.text))
            continue;
        vec_push(&traps->pages, old.page);
        const struct mapping *module = mappings_at(mappings, old.text.start);
        if (module && module->inode && is_private_code(module) && old.text.start < old.text.end &&
            old.text.end <= module->region.end && calls_page(calls->memory, old.text, old.page))
            error_free(discard(&old, calls));
    }
}

static bool is_trap_code(const struct traps *traps, uint64_t address)
{
    vec_each (page, &traps->pages)
        if (page_down(address) == *page)
            return true;
    return false;
}

// A signal handler may be running on top of a trap.
bool traps_remove(struct traps *traps, struct remote_calls *calls, const struct tracee *threads,
                  size_t count)
{
    SCOPED(free) uint64_t *stack = xmalloc(MOST_STACK_SEARCHED);
    for (const struct tracee *thread = threads; thread < threads + count; thread++) {
        ssize_t size = pread(calls->memory, stack, MOST_STACK_SEARCHED, (off_t)thread->regs.rsp);
        if (is_trap_code(traps, thread->regs.rip))
            return false;
        for (ssize_t i = 1; i + 2 < size / (ssize_t)sizeof *stack; i++)
            if ((uint16_t)stack[i + 2] == USER_CODE_SEGMENT && is_trap_code(traps, stack[i]))
                return false;
    }
    vec_each (page, &traps->pages)
        error_free(REMOTE_CALL(calls, NULL, munmap, *page, GUEST_PAGE));
    traps_forget(traps);
    return true;
}
