#include "locks/tracer.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/embedded.h"
#include "base/strings.h"
#include "locks/hooks.h"
#include "locks/tracer_state.h"
#include "locks/type_excerpt.h"

EMBEDDED(locks_bpf);
DEFINE_SCOPED(btf__free, struct btf *)

#define ROOT_PID_NAMESPACE 0xeffffffcu // the kernel's PROC_PID_INIT_INO
#define SEE_LOG "set HINDCAST_BPF_LOG=1 to see the kernel's reason, and report it"

enum {
    HUGE_PAGE = 2 << 20,
    HEAP_ROOM = 22 << 20,
};

struct plan {
    const struct btf *types;
    bool user, kernel, children, release_tracepoint, futex_events;
};

void tracer_destroy(struct tracer *tracer)
{
    if (!tracer)
        return;
    vec_each (link, &tracer->links)
        bpf_link__destroy(*link);
    close_scoped(&tracer->excerpt);
    close_scoped(&tracer->futex_entry);
    close_scoped(&tracer->futex_exit);
    ring_buffer__free(tracer->ring);
    if (tracer->control)
        munmap((void *)tracer->control, sizeof *tracer->control);
    bpf_object__close(tracer->object);
    vec_deinit(&tracer->links);
    vec_deinit(&tracer->limits);
    arena_deinit(&tracer->arena);
    free(tracer);
}

// Takes over `err`.
static void do_without(struct tracer *tracer, struct error *err, const char *consequence)
{
    vec_push(&tracer->limits, arena_printf(&tracer->arena, "%s, so %s", err->message, consequence));
    error_free(err);
}

static struct error *make_plan(struct tracer *tracer, const struct btf *types,
                               const struct tracer_options *options, struct plan *plan)
{
    SCOPED(error_free) struct error *calls = hooks_probe(types, HOOK_SYSCALLS);
    SCOPED(error_free)
    struct error *contention = options->skip_kernel ? NULL : hooks_probe(types, HOOK_CONTENTION);
    *plan = (struct plan){.types = types,
                          .user = !options->skip_user && !calls,
                          .kernel = !options->skip_kernel && !contention,
                          .children = options->follow_children && !calls};
    if (!plan->user && !plan->kernel)
        return contention ? TAKE(contention) : TAKE(calls);
    if (calls && !options->skip_user)
        do_without(tracer, TAKE(calls), "only kernel locks are traced");
    if (contention)
        do_without(tracer, TAKE(contention), "only user-space locks are traced");
    // Following children takes the tracepoints of all system calls anyway.
    if (plan->user && !plan->children &&
        btf__find_by_name_kind(types, "bpf_task_pt_regs", BTF_KIND_FUNC) > 0) {
        tracer->futex_entry = hooks_open_syscall_event("sys_enter_futex");
        tracer->futex_exit = hooks_open_syscall_event("sys_exit_futex");
        plan->futex_events = tracer->futex_entry >= 0 && tracer->futex_exit >= 0;
    }
    if (!plan->kernel)
        return NULL;
    SCOPED(error_free) struct error *releases = hooks_probe(types, HOOK_RELEASES);
    plan->release_tracepoint = !releases;
    if (!options->no_lock_hooks) {
        struct error *refusal = hooks_probe(types, HOOK_FUNCTIONS);
        tracer->settings.hooks_functions = !refusal;
        if (refusal)
            do_without(tracer, refusal,
                       releases ? "the holders of kernel locks are inferred, and some short "
                                  "spinlock waits are missed"
                                : "some short spinlock waits are missed");
    }
    return NULL;
}

static struct error *find_namespace(struct settings *settings)
{
    struct stat status;
    if (stat("/proc/self/ns/pid", &status))
        return error_remedy(error_errno("/proc/self/ns/pid"), "mount /proc");
    settings->in_root_namespace = status.st_ino == ROOT_PID_NAMESPACE;
    // As the kernel encodes a device number for itself.
    settings->namespace_device = (uint64_t)major(status.st_dev) << 20 | minor(status.st_dev);
    settings->namespace_inode = status.st_ino;
    return NULL;
}

static bool is_function_hook(const struct bpf_program *program)
{
    enum bpf_attach_type type = bpf_program__expected_attach_type(program);
    return type == BPF_TRACE_FENTRY || type == BPF_TRACE_FEXIT;
}

// Which spinlock functions exist depends on the kernel's configuration.
static bool is_function_wanted(const struct settings *settings, const struct plan *plan,
                               const char *function)
{
    bool unlocks_spinning = string_starts(function, "_raw_");
    if (!settings->hooks_functions)
        return false;
    if (!unlocks_spinning && !string_ends(function, "_slowpath"))
        return true;
    if (unlocks_spinning && (!settings->sees_all_spin_holders ||
                             (plan->release_tracepoint && string_starts(function, "_raw_spin"))))
        return false;
    return btf__find_by_name_kind(plan->types, function, BTF_KIND_FUNC) > 0;
}

static bool is_wanted(const struct tracer *tracer, const struct plan *plan,
                      const struct bpf_program *program)
{
    const char *section = bpf_program__section_name(program);
    if (is_function_hook(program))
        return is_function_wanted(&tracer->settings, plan, strchr(section, '/') + 1);
    if (string_equal(section, "tp_btf/contended_release"))
        return plan->release_tracepoint;
    if (string_starts(section, "tp_btf/contention") || program == tracer->describer)
        return plan->kernel;
    if (string_starts(section, "tracepoint/"))
        return plan->futex_events;
    return (plan->user && !plan->futex_events) ||
           (plan->children && string_ends(section, "sys_exit"));
}

// A map that cannot be made here is left to libbpf, which reports why.
static void create_maps(struct bpf_object *object)
{
    for (struct bpf_map *map = NULL; (map = bpf_object__next_map(object, map));) {
        if (bpf_map__is_internal(map))
            continue;
        SCOPED(close)
        int fd = bpf_map_create(bpf_map__type(map), bpf_map__name(map), bpf_map__key_size(map),
                                bpf_map__value_size(map), bpf_map__max_entries(map), NULL);
        if (fd >= 0)
            bpf_map__reuse_fd(map, fd);
    }
}

static struct error *open_object(struct tracer *tracer)
{
    char excerpt[32];
    snprintf(excerpt, sizeof excerpt, "/proc/self/fd/%d", tracer->excerpt);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "hindcast",
                .btf_custom_path = excerpt);
    tracer->object = bpf_object__open_mem(locks_bpf_start, EMBEDDED_SIZE(locks_bpf), &options);
    if (!tracer->object)
        return error_remedy(error_errno("cannot open the built-in BPF programs"), SEE_LOG);
    tracer->describer = bpf_object__find_program_by_name(tracer->object, "describe_address");
    return NULL;
}

static struct error *load_object(struct tracer *tracer, const struct plan *plan)
{
    for (struct bpf_program *program = NULL;
         (program = bpf_object__next_program(tracer->object, program));)
        bpf_program__set_autoload(program, is_wanted(tracer, plan, program));
    struct bpf_map *settings = bpf_object__find_map_by_name(tracer->object, ".rodata");
    if (bpf_map__set_initial_value(settings, &tracer->settings, sizeof tracer->settings) ||
        bpf_object__load(tracer->object))
        return error_remedy(error_errno("the kernel refused the BPF programs"), SEE_LOG);
    return NULL;
}

// A kernel that allows one function hook may still lack another's function.
static struct error *load_what_works(struct tracer *tracer, const struct plan *plan)
{
    struct error *err = load_object(tracer, plan);
    if (!err || !tracer->settings.hooks_functions)
        return err;
    do_without(tracer, err, "lock functions are not hooked and kernel holders are inferred");
    bpf_object__close(TAKE(tracer->object));
    tracer->settings.hooks_functions = false;
    TRY(open_object(tracer));
    return load_object(tracer, plan);
}

static int map_fd(const struct tracer *tracer, const char *name)
{
    int fd = bpf_object__find_map_fd_by_name(tracer->object, name);
    ASSERT(fd >= 0);
    return fd;
}

static struct error *open_maps(struct tracer *tracer, const u64_vec *pids)
{
    tracer->traced = map_fd(tracer, "traced");
    tracer->waits = map_fd(tracer, "waits");
    tracer->queues = map_fd(tracer, "queues");
    tracer->tallies[0] = map_fd(tracer, "tallies_0");
    tracer->tallies[1] = map_fd(tracer, "tallies_1");
    tracer->stack_nodes = map_fd(tracer, "stack_nodes");
    tracer->kernel_stacks = map_fd(tracer, "kernel_stacks");
    void *control = mmap(NULL, sizeof *tracer->control, PROT_READ | PROT_WRITE, MAP_SHARED,
                         map_fd(tracer, ".bss"), 0);
    if (control == MAP_FAILED)
        return error_errno("cannot map the BPF programs' variables");
    tracer->control = control;
    vec_each (pid, pids)
        if (bpf_map_update_elem(tracer->traced, &(uint32_t){(uint32_t)*pid}, &(uint8_t){1}, 0))
            return error_errno("cannot trace that many processes");
    return NULL;
}

// Loading makes three copies of the kernel's types on the heap. Faulting them in by small pages
// would be a fifth of the start-up time. Returns that part of the heap.
static void *prepare_heap(void)
{
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, HEAP_ROOM + 2 * HUGE_PAGE);
    mallopt(M_TRIM_THRESHOLD, 2 * HEAP_ROOM);
    SCOPED(free) char *room = xmalloc(HEAP_ROOM + HUGE_PAGE);
    uintptr_t start = (uintptr_t)room + -(uintptr_t)room % HUGE_PAGE;
    madvise((void *)start, HEAP_ROOM, MADV_HUGEPAGE);
    return (void *)start;
}

// Or the heap would grow by a huge page at a time, and also whenever the kernel fills one up.
static void release_heap(void *room)
{
    madvise(room, HEAP_ROOM, MADV_NOHUGEPAGE);
    malloc_trim(0);
}

// Naming a program's target sets off libbpf's own reading of the kernel's types, which is slow.
static void *read_types_for_libbpf(void *program)
{
    bpf_program__set_attach_target(program, 0, "sys_enter");
    return NULL;
}

// What can be done meanwhile.
static struct error *prepare(struct tracer *tracer, const struct tracer_options *options,
                             struct btf **types, struct plan *plan)
{
    TRY(hooks_begin(types));
    TRY(make_plan(tracer, *types, options, plan));
    create_maps(tracer->object);
    return type_excerpt_write(*types, bpf_object__btf(tracer->object), tracer->excerpt);
}

struct error *tracer_load(const struct tracer_options *options, struct tracer **out)
{
    void *room = prepare_heap();
    SCOPED(tracer_destroy) struct tracer *tracer = xcalloc(1, sizeof *tracer);
    tracer->futex_entry = tracer->futex_exit = -1;
    tracer->excerpt = memfd_create("types", MFD_CLOEXEC);
    if (tracer->excerpt < 0)
        return error_errno("memfd_create");
    hooks_quieten();
    TRY(open_object(tracer));
    pthread_t reader;
    bool reads = !pthread_create(&reader, NULL, read_types_for_libbpf,
                                 bpf_object__find_program_by_name(tracer->object, "on_call"));
    SCOPED(btf__free) struct btf *types = NULL;
    struct plan plan = {0};
    struct error *err = prepare(tracer, options, &types, &plan);
    if (reads)
        pthread_join(reader, NULL);
    TRY(err);
    struct settings *settings = &tracer->settings;
    TRY(find_namespace(settings));
    settings->min_wait_ns = options->min_wait_ns;
    settings->own_pid = getpid();
    strcpy(settings->symbol_format, "%pS");
    if (options->pids.count == 1 && !plan.children)
        settings->only_pid = (uint32_t)options->pids.items[0];
    settings->whole_system = !options->pids.count;
    settings->follows_children = plan.children;
    settings->reads_kernel = !options->no_kernel_reads;
    settings->traces_user = plan.user;
    settings->sees_all_spin_holders = options->spin_holders;
    settings->sees_untraced_holders = !options->no_lock_hooks;
    if (settings->whole_system && !settings->in_root_namespace)
        vec_push(&tracer->limits, "this is a container, so user-space locks and stacks are traced "
                                  "only for its own processes");
    TRY(load_what_works(tracer, &plan));
    // After loading, so that of two tracers that start together at least one sees the other.
    if (plan.kernel && hooks_count_programs(HOOKS_D_SPIN_PROGRAM))
        return error_remedy(error_new("hindcast dtrace is tracing spinlocks, and a second tracer "
                                      "of kernel locks could deadlock the kernel"),
                            "wait for it to end, or add --user");
    TRY(open_maps(tracer, &options->pids));
    btf__free(TAKE(types));
    release_heap(room);
    *out = TAKE(tracer);
    return NULL;
}

static int pass_sample(void *context, void *data, size_t size)
{
    struct tracer *tracer = context;
    const struct stack_sample *sample = data;
    ASSERT(size == offsetof(struct stack_sample, stack) + sample->size);
    tracer->sink.sample(sample, tracer->sink.context);
    // An error is the only way to leave libbpf's loop.
    return (tracer->ring_allowance -= (int64_t)size) < 0 ? -1 : 0;
}

static struct bpf_link *attach(struct tracer *tracer, const struct bpf_program *program)
{
    if (bpf_program__type(program) != BPF_PROG_TYPE_TRACEPOINT)
        return bpf_program__attach(program);
    bool enters = string_ends(bpf_program__section_name(program), "sys_enter_futex");
    int *event = enters ? &tracer->futex_entry : &tracer->futex_exit;
    struct bpf_link *link = bpf_program__attach_perf_event(program, *event);
    if (link)
        *event = -1;
    return link;
}

struct error *tracer_start(struct tracer *tracer, const struct tracer_sink *sink)
{
    tracer->sink = *sink;
    tracer->ring = ring_buffer__new(map_fd(tracer, "samples"), pass_sample, tracer, NULL);
    if (!tracer->ring)
        return error_errno("cannot map the BPF ring buffer");
    for (struct bpf_program *program = NULL;
         (program = bpf_object__next_program(tracer->object, program));) {
        if (!bpf_program__autoload(program) || program == tracer->describer)
            continue;
        struct bpf_link *link = attach(tracer, program);
        if (!link)
            return error_remedy(
                error_errno("cannot attach to %s", bpf_program__section_name(program)),
                is_function_hook(program) ? "add --no-lock-hooks" : SEE_LOG);
        vec_push(&tracer->links, link);
    }
    tracer->control->running = true;
    return NULL;
}

const string_vec *tracer_limits(const struct tracer *tracer)
{
    return &tracer->limits;
}

struct tracer_losses tracer_losses(const struct tracer *tracer)
{
    struct tracer_losses losses = {tracer->control->lost_events, tracer->control->lost_stacks};
    for (struct bpf_program *program = NULL;
         (program = bpf_object__next_program(tracer->object, program));)
        if (bpf_program__autoload(program))
            losses.events += hooks_recursion_misses(bpf_program__fd(program));
    return losses;
}
