// Choosing the hooks. Functions are found by pattern, since kernels add and rename variants.
#include "locks/d/lockstat.h"

#include <bpf/btf.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/strings.h"
#include "locks/d/layout.h"

#define PROBE(name) D_PROBE_BIT(D_##name)
#define FIRST_PID_NAMESPACE 0xEFFFFFFC // PROC_PID_INIT_INO

static const struct site {
    const char *pattern;
    uint64_t probes;
    enum d_role role;
    int reader;
} sites[] = {
    {"mutex_lock", PROBE(ADAPTIVE_ACQUIRE), D_PASS, 0},
    {"mutex_lock_nested", PROBE(ADAPTIVE_ACQUIRE), D_PASS, 0},
    {"mutex_lock_interruptible*", PROBE(ADAPTIVE_ACQUIRE) | PROBE(ADAPTIVE_ACQUIRE_ERROR),
     D_MAY_FAIL, 0},
    {"mutex_lock_killable*", PROBE(ADAPTIVE_ACQUIRE) | PROBE(ADAPTIVE_ACQUIRE_ERROR), D_MAY_FAIL,
     0},
    {"mutex_trylock", PROBE(ADAPTIVE_ACQUIRE), D_TRIED, 0},
    {"mutex_unlock", PROBE(ADAPTIVE_RELEASE), D_PASS, 0},
    {"_raw_spin_lock*", PROBE(SPIN_ACQUIRE), D_PASS, 0},
    {"_raw_spin_trylock*", PROBE(SPIN_ACQUIRE), D_TRIED, 0},
    {"_raw_spin_unlock*", PROBE(SPIN_RELEASE), D_PASS, 0},
    {"_raw_read_lock*", PROBE(RW_ACQUIRE), D_PASS, D_RW_READER},
    {"_raw_read_trylock*", PROBE(RW_ACQUIRE), D_TRIED, D_RW_READER},
    {"_raw_read_unlock*", PROBE(RW_RELEASE), D_PASS, D_RW_READER},
    {"_raw_write_lock*", PROBE(RW_ACQUIRE), D_PASS, D_RW_WRITER},
    {"_raw_write_trylock*", PROBE(RW_ACQUIRE), D_TRIED, D_RW_WRITER},
    {"_raw_write_unlock*", PROBE(RW_RELEASE), D_PASS, D_RW_WRITER},
    // These see waits that the tracepoints miss, such as the first waiter's.
    {"queued_spin_lock_slowpath", PROBE(SPIN_SPIN), D_SPIN_END, 0},
    {"native_queued_spin_lock_slowpath", PROBE(SPIN_SPIN), D_SPIN_END, 0},
    {"__pv_queued_spin_lock_slowpath", PROBE(SPIN_SPIN), D_SPIN_END, 0},
    {"queued_read_lock_slowpath", PROBE(RW_SPIN), D_SPIN_END, D_RW_READER},
    {"queued_write_lock_slowpath", PROBE(RW_SPIN), D_SPIN_END, D_RW_WRITER},
};

static uint64_t hook_function(const struct btf *types, uint32_t id, uint64_t wanted, d_hooks *out)
{
    const struct btf_type *function = btf__type_by_id(types, id);
    const char *name = btf__name_by_offset(types, function->name_off);
    for (const struct site *site = sites; site < sites + COUNT_OF(sites); site++) {
        if (!(site->probes & wanted) || *name != *site->pattern ||
            !wildcard_match(site->pattern, name, false) || out->count + 4 > D_MAX_HOOKS)
            continue;
        bool releases = strstr(name, "unlock"); // afterwards the lock may be freed
        struct d_hook hook = {name,
                              id,
                              releases ? BPF_TRACE_FENTRY : BPF_TRACE_FEXIT,
                              site->role,
                              site->probes & wanted,
                              site->reader,
                              btf_vlen(btf__type_by_id(types, function->type))};
        vec_push(out, hook);
        if (site->role == D_SPIN_END) {
            hook.attach_type = BPF_TRACE_FENTRY;
            hook.role = D_SPIN_BEGIN;
            vec_push(out, hook);
        }
        return hook.probes;
    }
    return 0;
}

static void hook_tracepoint(const struct btf *types, const char *type_name, enum d_role role,
                            uint64_t probes, d_hooks *out)
{
    uint32_t id = btf__find_by_name_kind(types, type_name, BTF_KIND_TYPEDEF);
    vec_push(out, (struct d_hook){type_name + strlen("btf_trace_"), id, BPF_TRACE_RAW_TP, role,
                                  probes, 0, 2});
}

uint64_t d_lockstat_choose(const struct btf *types, uint64_t wanted, bool functions,
                           bool tracepoints, d_hooks *out)
{
    uint64_t covered = 0;
    for (uint32_t id = 1; functions && id < btf__type_cnt(types); id++)
        if (btf_is_func(btf__type_by_id(types, id)))
            covered |= hook_function(types, id, wanted, out);
    uint64_t waits = PROBE(ADAPTIVE_BLOCK) | PROBE(ADAPTIVE_SPIN) | PROBE(ADAPTIVE_ACQUIRE_ERROR) |
                     PROBE(SPIN_SPIN) | PROBE(RW_SPIN);
    uint64_t rest = tracepoints ? wanted & waits & ~covered : 0;
    if (rest) {
        hook_tracepoint(types, "btf_trace_contention_end", D_CONTENTION_END, rest, out);
        hook_tracepoint(types, "btf_trace_contention_begin", D_CONTENTION_BEGIN, rest, out);
    }
    return covered | rest;
}

static bool is_pid(const struct d_node *node)
{
    if (node->kind == D_CAST && node->type.size >= 4)
        return is_pid(node->left);
    return node->kind == D_BUILTIN && node->number == D_PID;
}

// The N of a predicate that starts with `pid == N &&`; else 0.
static int32_t required_pid(const struct d_node *predicate)
{
    if (!predicate || predicate->kind != D_BINARY)
        return 0;
    if (predicate->op == D_AND)
        return required_pid(predicate->left);
    const struct d_node *other = is_pid(predicate->left)    ? predicate->right
                                 : is_pid(predicate->right) ? predicate->left
                                                            : NULL;
    return predicate->op == D_EQUAL && other && other->kind == D_NUMBER ? (int32_t)other->number
                                                                        : 0;
}

struct d_viewpoint d_lockstat_viewpoint(const struct d_program *program)
{
    struct d_viewpoint viewpoint = {.own_pid = getpid()};
    bool first = true;
    vec_each (clause, &program->clauses) {
        if (!((*clause)->probes & D_LOCKSTAT_PROBES))
            continue;
        int32_t pid = required_pid((*clause)->predicate);
        viewpoint.only_pid = first || viewpoint.only_pid == pid ? pid : 0;
        first = false;
    }
    struct stat status;
    if (stat("/proc/self/ns/pid", &status) == 0 && status.st_ino != FIRST_PID_NAMESPACE) {
        viewpoint.namespace_device = status.st_dev;
        viewpoint.namespace_inode = status.st_ino;
    }
    return viewpoint;
}
