#include "locks/d/kernel.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/strings.h"
#include "locks/d/lockstat.h"
#include "locks/hooks.h"

enum {
    MUTEX_WAITERS = 16384,
    ELEMENT_OVERHEAD = 48, // of a hash map's entry in the kernel
    LEAST_ENTRIES = 16,
    RECORDS_AT_ONCE = 20000,
    SETTLE_NS = 2000000000,
};

#define SPIN_PROBES                                                                                \
    (D_PROBE_BIT(D_SPIN_ACQUIRE) | D_PROBE_BIT(D_SPIN_RELEASE) | D_PROBE_BIT(D_SPIN_SPIN))

struct d_kernel {
    struct d_program *program;
    d_hooks hooks;
    VEC(int) maps, programs, links;
    size_t cpu_count;
    struct d_shared *shared;
    char *cpus;
    struct ring_buffer *ring;
    // While records are read.
    void (*take)(void *context, const struct d_record *record);
    void *context;
    size_t taken;
};

static volatile const struct d_cpu *cpu_at(const struct d_kernel *kernel, size_t index)
{
    return (const void *)(kernel->cpus + index * D_AREA_SIZE);
}

static const char *list_probes(struct d_program *program, uint64_t probes)
{
    const char *list = "";
    for (size_t i = 0; i < D_FIRST_TICK; i++)
        if (probes & D_PROBE_BIT(i))
            list = arena_printf(&program->arena, "%s%s%s", list, *list ? ", " : "",
                                program->probes.items[i].name);
    return *list ? list : "no lockstat probe";
}

static struct error *choose_hooks(struct d_kernel *kernel, struct error **warning)
{
    struct d_program *program = kernel->program;
    const struct btf *types = program->types.btf;
    SCOPED(error_free) struct error *no_tracepoints = hooks_probe(types, HOOK_CONTENTION);
    SCOPED(error_free)
    struct error *no_functions =
        program->options.tracepoints_only
            ? error_new("the tracepoints option forbids hooks on lock functions")
            : hooks_probe(types, HOOK_FUNCTIONS);
    uint64_t wanted = d_program_probes(program) & D_LOCKSTAT_PROBES;
    uint64_t missing =
        wanted & ~d_lockstat_choose(types, wanted, !no_functions, !no_tracepoints, &kernel->hooks);
    if (!missing)
        return NULL;
    DEFER(vec_deinit) d_hooks all = {0};
    uint64_t possible =
        d_lockstat_choose(types, D_LOCKSTAT_PROBES, !no_functions, !no_tracepoints, &all);
    const struct error *cause = no_functions ? no_functions : no_tracepoints;
    struct error *err =
        error_new("%s cannot fire: %s. What still works: %s", list_probes(program, missing),
                  cause ? cause->message : "this kernel inlines those lock functions",
                  list_probes(program, possible));
    if (cause && cause->remedy)
        err = error_remedy(err, "%s", cause->remedy);
    vec_each (clause, &program->clauses)
        for (size_t i = 0; i < (*clause)->description_count; i++) {
            uint64_t probes = (*clause)->descriptions[i].probes;
            if (probes && !(probes & ~missing) && !program->options.unmatched_probes)
                return err;
        }
    *warning = err;
    return NULL;
}

static struct error *add_map(struct d_kernel *kernel, enum bpf_map_type type, uint32_t key_size,
                             uint32_t value_size, uint64_t entries)
{
    // Hash maps are preallocated, because allocating inside a lock function can deadlock.
    LIBBPF_OPTS(bpf_map_create_opts, options,
                .map_flags = type == BPF_MAP_TYPE_ARRAY ? BPF_F_MMAPABLE : 0);
    int fd = bpf_map_create(type, "hindcast_d", key_size, value_size, (uint32_t)entries, &options);
    if (fd < 0)
        return error_remedy(error_errno("cannot create a BPF map"),
                            "lower the aggsize, dynvarsize, bufsize or strsize option");
    vec_push(&kernel->maps, fd);
    return NULL;
}

static int take_record(void *context, void *data, size_t size)
{
    struct d_kernel *kernel = context;
    ASSERT(size >= sizeof(struct d_record));
    kernel->take(kernel->context, data);
    return ++kernel->taken < RECORDS_AT_ONCE ? 0 : -EAGAIN;
}

static void *map_array(const struct d_kernel *kernel, enum d_map_index index, size_t entries)
{
    void *memory = mmap(NULL, entries * D_AREA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
                        kernel->maps.items[index], 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static struct error *create_maps(struct d_kernel *kernel)
{
    const struct d_options *options = &kernel->program->options;
    int cpu_count = libbpf_num_possible_cpus();
    if (cpu_count <= 0)
        return error_remedy(error_errno("cannot count the CPUs"), "mount /sys");
    kernel->cpu_count = cpu_count;
    uint64_t ring_size = getpagesize();
    while (ring_size < options->buffer_size)
        ring_size *= 2;
    TRY(add_map(kernel, BPF_MAP_TYPE_ARRAY, 4, D_AREA_SIZE, 1));
    TRY(add_map(kernel, BPF_MAP_TYPE_ARRAY, 4, D_AREA_SIZE, kernel->cpu_count));
    TRY(add_map(kernel, BPF_MAP_TYPE_RINGBUF, 0, 0, ring_size));
    TRY(add_map(kernel, BPF_MAP_TYPE_HASH, 8, sizeof(struct d_wait), MUTEX_WAITERS));
    vec_each (map, &kernel->program->maps) {
        uint64_t bytes = map->aggregation ? options->aggregation_size : options->variable_size;
        uint64_t entries = bytes / (map->key_size + map->value_size + ELEMENT_OVERHEAD);
        if (map->aggregation && !map->aggregation->keys.count &&
            map->aggregation->function < D_QUANTIZE)
            entries = 2 * kernel->cpu_count;
        TRY(add_map(kernel, BPF_MAP_TYPE_HASH, map->key_size, map->value_size,
                    MAX(entries, LEAST_ENTRIES)));
    }
    if (!(kernel->shared = map_array(kernel, D_SHARED_MAP, 1)) ||
        !(kernel->cpus = map_array(kernel, D_CPU_MAP, kernel->cpu_count)) ||
        !(kernel->ring =
              ring_buffer__new(kernel->maps.items[D_RECORDS_MAP], take_record, kernel, NULL)))
        return error_errno("cannot map a BPF map");
    return NULL;
}

// The verifier's last words before its statistics.
static const char *verifier_reason(char *log)
{
    const char *reason = "";
    for (char *line; (line = strsep(&log, "\n"));)
        if (*line && !string_starts(line, "processed "))
            reason = line;
    return reason;
}

static struct error *load(struct d_kernel *kernel, const struct d_hook *hook, d_instructions *code)
{
    vec_each (instruction, code)
        if (instruction->code == (BPF_DW | BPF_IMM) && instruction->src_reg)
            instruction->imm = kernel->maps.items[instruction->imm];
    enum {
        LOG_SIZE = 16 << 20
    };
    SCOPED(free) char *log = xcalloc(LOG_SIZE, 1); // libbpf uses it only after a failure
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = hook->attach_type,
                .attach_btf_id = hook->btf_id, .log_buf = log, .log_size = LOG_SIZE);
    bool in_spinlocks = hook->probes & SPIN_PROBES && hook->attach_type != BPF_TRACE_RAW_TP;
    int fd =
        bpf_prog_load(BPF_PROG_TYPE_TRACING, in_spinlocks ? HOOKS_D_SPIN_PROGRAM : "hindcast_d",
                      "Dual MIT/GPL", code->items, code->count, &options);
    if (fd < 0)
        return error_remedy(
            error_errno("the kernel refuses the code for %s (%s)", hook->name,
                        verifier_reason(log)),
            "simplify the script; the kernel must be Linux 5.12 or later and not locked down");
    vec_push(&kernel->programs, fd);
    return NULL;
}

// Two tracers of spinlocks would each see the locks of the other's maps, and could deadlock. Ours
// are loaded before this look, so of two that start together at least one sees the other.
static struct error *refuse_second_tracer(const struct d_kernel *kernel)
{
    size_t own = 0;
    vec_each (hook, &kernel->hooks)
        own += hook->probes & SPIN_PROBES && hook->attach_type != BPF_TRACE_RAW_TP;
    if (own && hooks_count_programs(HOOKS_CONTENTION_PROGRAM))
        return error_remedy(error_new("hindcast locks is tracing the kernel's locks, and spinlock "
                                      "probes beside it could deadlock the kernel"),
                            "wait for it to end");
    if (!own || hooks_count_programs(HOOKS_D_SPIN_PROGRAM) <= own)
        return NULL;
    return error_remedy(
        error_new(
            "another hindcast dtrace is tracing spinlocks, and two could deadlock the kernel"),
        "wait for it to end, or put both scripts in one run");
}

struct error *d_kernel_open(struct d_program *program, struct d_kernel **out,
                            struct error **warning)
{
    SCOPED(d_kernel_close) struct d_kernel *kernel = xcalloc(1, sizeof *kernel);
    kernel->program = program;
    btf__free(TAKE(program->types.btf));
    TRY(error_wrap(hooks_begin(&program->types.btf),
                   "lockstat probes are unavailable (BEGIN, END and tick-N still work)"));
    TRY(choose_hooks(kernel, warning));
    TRY(create_maps(kernel));
    struct d_viewpoint viewpoint = d_lockstat_viewpoint(program);
    for (size_t i = 0; i < kernel->hooks.count; i++) {
        DEFER(vec_deinit) d_instructions code = {0};
        TRY(d_lockstat_compile(program, &viewpoint, &kernel->hooks.items[i], i, &code));
        TRY(load(kernel, &kernel->hooks.items[i], &code));
    }
    TRY(refuse_second_tracer(kernel));
    for (size_t i = 0; i < kernel->hooks.count; i++) {
        int link = bpf_raw_tracepoint_open(NULL, kernel->programs.items[i]);
        if (link < 0)
            return error_remedy(error_errno("cannot attach to %s", kernel->hooks.items[i].name),
                                "-x tracepoints gives the contention probes without such hooks");
        vec_push(&kernel->links, link);
    }
    *out = TAKE(kernel);
    return NULL;
}

void d_kernel_close(struct d_kernel *kernel)
{
    if (!kernel)
        return;
    vec_each (fd, &kernel->links)
        close(*fd);
    vec_each (fd, &kernel->programs)
        close(*fd);
    ring_buffer__free(kernel->ring);
    if (kernel->shared)
        munmap(kernel->shared, D_AREA_SIZE);
    if (kernel->cpus)
        munmap(kernel->cpus, kernel->cpu_count * D_AREA_SIZE);
    vec_each (fd, &kernel->maps)
        close(*fd);
    vec_deinit(&kernel->links);
    vec_deinit(&kernel->programs);
    vec_deinit(&kernel->maps);
    vec_deinit(&kernel->hooks);
    free(kernel);
}

struct d_shared *d_kernel_shared(const struct d_kernel *kernel)
{
    return kernel->shared;
}

int d_kernel_map(const struct d_kernel *kernel, size_t index)
{
    return kernel->maps.items[index];
}

void d_kernel_settle(const struct d_kernel *kernel)
{
    uint64_t deadline = monotonic_ns() + SETTLE_NS;
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    for (size_t i = 0; i < kernel->cpu_count; i++)
        while (cpu_at(kernel, i)->busy && monotonic_ns() < deadline)
            sched_yield();
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

bool d_kernel_records(struct d_kernel *kernel,
                      void (*take)(void *context, const struct d_record *record), void *context)
{
    kernel->take = take;
    kernel->context = context;
    kernel->taken = 0;
    return ring_buffer__consume(kernel->ring) == -EAGAIN;
}

// Appends the keys of the cells that are no longer written. Nothing is deleted meanwhile, since
// that would send the walk back to the start.
static void list_old_cells(const struct d_kernel *kernel, int fd, size_t key_size,
                           struct buffer *keys)
{
    SCOPED(free) struct d_cell_key *key = xmalloc(key_size);
    for (void *previous = NULL; bpf_map_get_next_key(fd, previous, key) == 0; previous = key)
        if (key->generation != (uint16_t)kernel->shared->generation)
            buffer_append(keys, key, key_size);
}

void d_kernel_cells(struct d_kernel *kernel,
                    void (*take)(void *context, const struct d_aggregation *aggregation,
                                 const struct d_cell_key *key, struct d_cell cell),
                    void *context)
{
    kernel->shared->generation++;
    d_kernel_settle(kernel);
    vec_each (aggregation, &kernel->program->aggregations) {
        int fd = d_kernel_map(kernel, D_FIRST_PROGRAM_MAP + (*aggregation)->map);
        size_t key_size = kernel->program->maps.items[(*aggregation)->map].key_size;
        DEFER(buffer_deinit) struct buffer keys = {0};
        list_old_cells(kernel, fd, key_size, &keys);
        for (size_t at = 0; at < keys.size; at += key_size) {
            const void *key = keys.data + at;
            struct d_cell cell;
            if (!bpf_map_lookup_elem(fd, key, &cell) && !bpf_map_delete_elem(fd, key))
                take(context, *aggregation, key, cell);
        }
    }
}

// Events that the kernel kept from a hook because it was running already. Where a map's own locks
// lead back to the hook, each helper call accounts for one of them.
static uint64_t count_misses(const struct d_kernel *kernel, size_t hook)
{
    uint64_t misses = hooks_recursion_misses(kernel->programs.items[hook]), own = 0;
    for (size_t i = 0; i < kernel->cpu_count; i++)
        own += cpu_at(kernel, i)->helper_calls[hook];
    return kernel->hooks.items[hook].probes & SPIN_PROBES ? misses - MIN(misses, own) : misses;
}

void d_kernel_drops(const struct d_kernel *kernel, uint64_t drops[D_DROP_KINDS])
{
    for (size_t i = 0; i < kernel->cpu_count; i++)
        for (size_t kind = 0; kind < D_DROP_KINDS; kind++)
            drops[kind] += cpu_at(kernel, i)->drops[kind];
    for (size_t i = 0; i < kernel->hooks.count; i++)
        drops[D_DROP_NESTED] += count_misses(kernel, i);
}
