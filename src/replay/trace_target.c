#include "replay/trace_target.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/strings.h"
#include "replay/position_text.h"
#include "target/elf_image.h"
#include "target/open.h"
#include "target/pagemap.h"
#include "target/signals.h"

struct trace_target {
    struct target target;
    struct timeline *timeline;
    bool owns_timeline;
    uint64_t only_file;         // of a module's target
    size_t image, code_changes; // how many of each there had been when the modules were found
    struct arena present;       // lasts until the next refresh
};

static const struct target_ops trace_ops;

static struct trace_target *trace_target_of(const struct target *target)
{
    return CONTAINER_OF(target, struct trace_target, target);
}

struct timeline *target_timeline(struct target *target)
{
    return target->ops == &trace_ops ? trace_target_of(target)->timeline : NULL;
}

size_t trace_target_running(const struct target *target)
{
    return target->running;
}

static size_t read_memory(struct target *target, uint64_t address, void *out, size_t size)
{
    return timeline_read(trace_target_of(target)->timeline, address, out, size);
}

static int unpack_file(const struct trace *trace, uint64_t file)
{
    SCOPED(close) int fd = memfd_create("hindcast-module", MFD_CLOEXEC);
    DEFER(buffer_deinit) struct buffer data = {0};
    for (uint64_t at = 0; at < trace->files.items[file].size; at += FILE_BLOCK_SIZE) {
        const struct chunk *block = trace_file_block(trace, file, at / FILE_BLOCK_SIZE);
        SCOPED(error_free) struct error *err = block ? trace_read_chunk(trace, block, &data) : NULL;
        if (!block || block->type == CHUNK_FILE_PART || err ||
            !fd_write_all(fd, data.data, data.size))
            return -1;
    }
    return fcntl(fd, F_DUPFD_CLOEXEC, 3);
}

static int open_module(struct target *target, const struct module *module)
{
    const struct trace_target *self = trace_target_of(target);
    const struct trace_history *history = timeline_history(self->timeline);
    uint64_t file = self->only_file;
    vec_each (known, &history->modules)
        if (!self->only_file && known->start == module->start &&
            string_equal(known->path, module->path) &&
            (!file || known->loaded <= self->timeline->position.sequence))
            file = known->file;
    return file ? unpack_file(history->trace, file) : -1;
}

static int open_file(struct target *target, const char *path)
{
    const char *sysroot = trace_target_of(target)->timeline->sysroot;
    SCOPED(close) int root = open(sysroot ? sysroot : "/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return root < 0 ? -1 : file_open_in_root(sysroot ? root : AT_FDCWD, path);
}

// The program's files may be gone or rebuilt, so a dump holds all that can be read.
static uint64_t dump_extent(struct target *target, const struct region *region, range_vec *data)
{
    struct timeline *timeline = trace_target_of(target)->timeline;
    const struct process_state *state;
    SCOPED(error_free) struct error *err = timeline_state(timeline, &state);
    const struct traced_mapping *mapping = err ? NULL : process_state_mapping(state, region->start);
    if (!mapping || !traced_mapping_is_known(mapping))
        return 0;
    if (mapping->file && !(mapping->flags & MAP_FLAG_VOLATILE) && region->flags & REGION_READ)
        ranges_add(data, region->start, region->end);
    else
        timeline_touched_pages(timeline, region->start, region->end, data);
    return data->count || region->flags & REGION_READ ? region->end - region->start : 0;
}

static void destroy(struct target *target)
{
    struct trace_target *self = trace_target_of(target);
    if (self->owns_timeline)
        timeline_destroy(self->timeline);
    arena_deinit(&self->present);
    free(self);
}

static const struct target_ops trace_ops = {
    .read = read_memory,
    .open_module = open_module,
    .open_file = open_file,
    .dump_extent = dump_extent,
    .destroy = destroy,
};

void registers_from_cpu(const struct cpu_state *cpu, struct registers *out)
{
    static const uint8_t numbers[WORD_COUNT] = {
        X64_RAX, X64_RCX, X64_RDX,    X64_RBX, X64_RSP,     X64_RBP,    X64_RSI,
        X64_RDI, X64_R8,  X64_R9,     X64_R10, X64_R11,     X64_R12,    X64_R13,
        X64_R14, X64_R15, X64_RFLAGS, X64_RIP, X64_FS_BASE, X64_GS_BASE};
    for (unsigned word = 0; word < WORD_COUNT; word++)
        registers_set(out, numbers[word], cpu->word[word]);
}

// A thread that waits in the kernel stands before its system call until that returns.
static void find_call(struct target *target, const struct cpu_state *cpu, struct thread *thread)
{
    uint8_t code[2];
    thread->state = THREAD_RUNNING;
    if (!target_read(target, cpu->pc, code, sizeof code) || code[0] != 0x0f || code[1] != 0x05)
        return;
    const uint64_t *gpr = cpu->gpr;
    thread->state = THREAD_SLEEPING;
    thread->call = (struct system_call){
        true, (int)gpr[RAX], {gpr[RDI], gpr[RSI], gpr[RDX], gpr[R10], gpr[R8], gpr[R9]}};
}

static struct error *add_thread(struct trace_target *self, size_t slot,
                                const struct traced_thread *traced)
{
    struct cpu_state cpu;
    struct packed_vectors vectors;
    TRY(timeline_registers(self->timeline, slot, &cpu, &vectors));
    struct register_set *set = ARENA_NEW(&self->present, struct register_set);
    *set = (struct register_set){NT_FPREGSET,
                                 arena_copy(&self->present, &vectors.legacy, sizeof vectors.legacy),
                                 sizeof vectors.legacy};
    struct thread thread = {.id = traced->id, .register_sets = set, .register_set_count = 1};
    thread.name = traced->name[0] ? arena_strdup(&self->present, traced->name) : NULL;
    registers_from_cpu(&cpu, &thread.registers);
    find_call(&self->target, &cpu, &thread);
    vec_push(&self->target.threads, thread);
    return NULL;
}

static int compare_ages(const void *a, const void *b)
{
    return COMPARE((*(const struct traced_thread *const *)a)->serial,
                   (*(const struct traced_thread *const *)b)->serial);
}

static struct error *find_threads(struct trace_target *self, const struct process_state *state)
{
    DEFER(vec_deinit) VEC(const struct traced_thread *) live = {0};
    vec_each (thread, &state->threads)
        if (thread->live)
            vec_push(&live, thread);
    vec_sort(&live, compare_ages);
    self->target.threads.count = self->target.running = 0;
    vec_each (thread, &live) {
        size_t slot = *thread - state->threads.items;
        if (slot == state->running)
            self->target.running = self->target.threads.count;
        TRY(add_thread(self, slot, *thread));
    }
    return NULL;
}

static bool has_run(const struct hit *hit, void *context)
{
    (void)context;
    return !hit->faults;
}

// The signal that ends a hang takes one thread out of its wait first. It still counts as waiting.
static struct error *find_broken_wait(struct trace_target *self)
{
    const struct trace_history *history = timeline_history(self->timeline);
    const struct history_signal *last = history->signals.count ? vec_last(&history->signals) : NULL;
    struct position now = self->timeline->position;
    if (!last || !last->is_fatal || now.sequence < last->sequence || !self->target.threads.count)
        return NULL;
    struct thread *thread = &self->target.threads.items[self->target.running];
    if ((int64_t)thread->registers.value[X64_RAX] != -EINTR)
        return NULL;
    struct search step = {.stepped_thread = thread->id, .with_state = true, .accept = has_run};
    struct position from = {history_image_at(history, now.sequence)->first, 0};
    struct whole_hit found;
    TRY(timeline_find(self->timeline, &step, from, now, true, &found));
    if (found.hit.kind)
        find_call(&self->target, &found.state.cpu, thread);
    return NULL;
}

static void find_crash(struct trace_target *self)
{
    struct target *target = &self->target;
    const struct trace_history *history = timeline_history(self->timeline);
    uint64_t sequence = self->timeline->position.sequence;
    const struct history_signal *last = history->signals.count ? vec_last(&history->signals) : NULL;
    target->crash = (struct crash){0};
    if (!last || !last->is_fatal || !signal_dumps_core(last->signal.number) ||
        sequence < last->sequence || !target->threads.count)
        return;
    struct thread *thread = &target->threads.items[self->target.running];
    if (sequence == last->sequence && thread->registers.value[X64_RIP] != last->pc)
        return;
    // A trace does not name a signal's sender, but tgkill is how raise() and abort() do it.
    target_set_crash(target, self->target.running, last->signal.number, last->signal.code,
                     last->signal.code == SI_TKILL ? (uint64_t)target->pid : last->signal.address);
}

static void find_regions(struct trace_target *self, const struct process_state *state)
{
    _Static_assert((int)REGION_SHARED == MAP_FLAG_SHARED && (int)REGION_READ == MAP_FLAG_READ,
                   "the flags are the same");
    self->target.regions.count = 0;
    vec_each (mapping, &state->mappings)
        vec_push(&self->target.regions,
                 (struct region){mapping->start, mapping->end, mapping->offset, mapping->path,
                                 mapping->flags & (MAP_FLAG_ACCESS | MAP_FLAG_SHARED)});
}

// Making symbols anew is costly, so modules that are found to be the same stay as they were.
static bool find_modules(struct target *target)
{
    __typeof__(target->modules) old = target->modules;
    target->modules = (__typeof__(target->modules)){0};
    elf_modules_find(target);
    target_sort(target);
    bool same = old.count == target->modules.count;
    for (size_t i = 0; same && i < old.count; i++) {
        const struct module *a = &old.items[i], *b = &target->modules.items[i];
        same = a->start == b->start && a->end == b->end && string_equal(a->path, b->path) &&
               a->build_id_size == b->build_id_size &&
               (!a->build_id_size || !memcmp(a->build_id, b->build_id, a->build_id_size));
    }
    vec_deinit(same ? (void *)&target->modules : &old);
    if (same)
        target->modules = old;
    return !same;
}

struct error *trace_target_refresh(struct target *target, bool *modules_changed)
{
    struct trace_target *self = trace_target_of(target);
    const struct trace_history *history = timeline_history(self->timeline);
    uint64_t sequence = self->timeline->position.sequence;
    const struct process_state *state;
    *modules_changed = false;
    TRY(timeline_state(self->timeline, &state));
    arena_deinit(&self->present);
    target->moment++;
    target->pid = state->pid;
    target->auxv = state->auxv;
    target->auxv_size = state->auxv_size;
    find_regions(self, state);
    size_t image = history_count_to(&history->images, sequence);
    size_t code_changes = history_count_to(&history->code_changes, sequence);
    if (image != self->image || code_changes != self->code_changes)
        *modules_changed = find_modules(target);
    self->image = image;
    self->code_changes = code_changes;
    TRY(find_threads(self, state));
    find_crash(self);
    return find_broken_wait(self);
}

static struct trace_target *create(struct timeline *timeline, const struct target_ops *ops)
{
    struct trace_target *self = xcalloc(1, sizeof *self);
    self->timeline = timeline;
    self->target = (struct target){
        .ops = ops,
        .kind = "recording",
        .command = trace_fact(timeline->recording.trace, "command"),
        .cpu = CPU_X86_64,
        .os = OS_LINUX,
        .all_threads = true,
    };
    return self;
}

struct error *trace_target_view(struct timeline *timeline, struct target **out)
{
    SCOPED(target_destroy) struct target *target = &create(timeline, &trace_ops)->target;
    bool modules_changed;
    TRY(trace_target_refresh(target, &modules_changed));
    *out = TAKE(target);
    return NULL;
}

struct target *trace_module_target(struct timeline *timeline, const struct history_module *module)
{
    static const struct target_ops ops = {.open_module = open_module, .destroy = destroy};
    struct trace_target *self = create(timeline, &ops);
    self->only_file = module->file;
    vec_push(&self->target.modules, (struct module){.path = module->path,
                                                    .name = path_basename(module->path),
                                                    .start = module->start,
                                                    .end = module->end});
    return &self->target;
}

static struct error *open_trace(struct target_source *source, const struct target_options *options,
                                struct target **out)
{
    if (!trace_recognise(source->file.data, source->file.size))
        return NULL;
    struct trace *trace;
    TRY(trace_adopt(&source->file, source->path, &trace));
    SCOPED(timeline_destroy) struct timeline *timeline = NULL;
    TRY(timeline_open(trace, &(struct supervisor){options->progress, options->cancelled, 0},
                      &timeline));
    timeline->sysroot = options->sysroot;
    struct position position;
    const char *otherwise = options->starts_at_beginning ? "start" : "end";
    TRY(position_parse(timeline_history(timeline), source->suffix ? source->suffix : otherwise,
                       &position));
    TRY(timeline_seek(timeline, position));
    TRY(trace_target_view(timeline, out));
    trace_target_of(*out)->owns_timeline = TAKE(timeline);
    if (string_equal(trace_fact(trace, "ring"), "trimmed"))
        target_note(*out, "the ring was smaller than the program, so memory that its window does "
                          "not touch is unavailable");
    if (trace->cut_off)
        target_note(*out, "the trace was cut off, so it ends before the recording did");
    return NULL;
}

static const struct target_opener opener = {
    .what = "a recording",
    .rank = OPENER_SIGNATURE,
    .takes_suffix = true,
    .open = open_trace,
};
REGISTER(target_openers, opener);
