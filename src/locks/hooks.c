#include "locks/hooks.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/strings.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

struct sample_hook {
    const char *what, *btf_name, *if_absent, *if_refused;
    unsigned btf_kind;
    enum bpf_attach_type attach_type;
};

#define POLICY "check the kernel's lockdown mode, and any seccomp or security policy on bpf(2)"

static const struct sample_hook samples[] = {
    [HOOK_CONTENTION] = {"the lock contention tracepoints", "btf_trace_contention_begin",
                         "use Linux 5.19 or later", POLICY, BTF_KIND_TYPEDEF, BPF_TRACE_RAW_TP},
    [HOOK_RELEASES] = {"the lock release tracepoint", "btf_trace_contended_release",
                       "use a newer kernel", POLICY, BTF_KIND_TYPEDEF, BPF_TRACE_RAW_TP},
    [HOOK_SYSCALLS] = {"the system call tracepoints", "btf_trace_sys_enter",
                       "use a kernel with CONFIG_FTRACE_SYSCALLS", POLICY, BTF_KIND_TYPEDEF,
                       BPF_TRACE_RAW_TP},
    [HOOK_FUNCTIONS] = {"hooks on lock functions (fentry and fexit)", "mutex_unlock",
                        "use your distribution's stock kernel",
                        "use a kernel with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS whose policy "
                        "allows them, such as your distribution's stock kernel",
                        BTF_KIND_FUNC, BPF_TRACE_FENTRY},
};

// On failure errno is set.
static bool load_empty_program(enum bpf_prog_type type, enum bpf_attach_type attach_type, int id)
{
    const struct bpf_insn return_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                           {.code = BPF_JMP | BPF_EXIT}};
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = attach_type,
                .attach_btf_id = id);
    SCOPED(close)
    int fd =
        bpf_prog_load(type, "probe", "Dual MIT/GPL", return_zero, COUNT_OF(return_zero), &options);
    return fd >= 0;
}

// Newer kernels let the file be mapped, which is quicker than reading it a page at a time.
static struct btf *read_types(void)
{
    SCOPED(close) int fd = open(KERNEL_BTF, O_RDONLY | O_CLOEXEC);
    struct stat status;
    void *data = fd < 0 || fstat(fd, &status)
                     ? MAP_FAILED
                     : mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return btf__parse_raw(KERNEL_BTF);
    struct btf *types = btf__new(data, (uint32_t)status.st_size);
    munmap(data, status.st_size);
    return types;
}

void hooks_quieten(void)
{
    if (!getenv("HINDCAST_BPF_LOG"))
        libbpf_set_print(NULL);
}

struct error *hooks_begin(struct btf **types)
{
    hooks_quieten();
    if (!load_empty_program(BPF_PROG_TYPE_RAW_TRACEPOINT, 0, 0)) {
        bool forbidden = errno == EPERM || errno == EACCES;
        return error_remedy(error_errno("cannot load a BPF tracing program"),
                            forbidden ? "run with sudo, or with CAP_BPF and CAP_PERFMON (in a "
                                        "container too); `hindcast why PID` needs neither, and "
                                        "shows who waits for which lock right now"
                                      : "use a kernel with CONFIG_BPF_SYSCALL and "
                                        "CONFIG_BPF_EVENTS; `hindcast why PID` needs neither");
    }
    *types = read_types();
    if (!*types)
        return error_remedy(error_errno("cannot read the kernel's types (BTF) from " KERNEL_BTF),
                            "mount /sys, or use a kernel with CONFIG_DEBUG_INFO_BTF; `hindcast "
                            "why PID` needs no BTF, and shows who waits for which lock right now");
    return NULL;
}

struct error *hooks_probe(const struct btf *types, enum hook_kind kind)
{
    const struct sample_hook *hook = &samples[kind];
    int id = btf__find_by_name_kind(types, hook->btf_name, hook->btf_kind);
    if (id < 0)
        return error_remedy(error_new("this kernel lacks %s", hook->what), "%s", hook->if_absent);
    if (load_empty_program(BPF_PROG_TYPE_TRACING, hook->attach_type, id))
        return NULL;
    return error_remedy(error_errno("this kernel refuses %s", hook->what), "%s", hook->if_refused);
}

// Where tracefs is not mounted, a mount that is attached nowhere serves, and ends with its use.
static int open_in_tracefs(const char *path)
{
    SCOPED(close) int mounted = open("/sys/kernel/tracing", O_PATH | O_CLOEXEC);
    int fd = openat(mounted, path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        return fd;
    SCOPED(close) int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
        return -1;
    SCOPED(close) int root = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
    return openat(root, path, O_RDONLY | O_CLOEXEC);
}

int hooks_open_syscall_event(const char *name)
{
    SCOPED(free) char *path = xasprintf("events/syscalls/%s/id", name);
    SCOPED(close) int fd = open_in_tracefs(path);
    char id[16] = "";
    if (fd < 0 || read(fd, id, sizeof id - 1) <= 0)
        return -1;
    struct perf_event_attr event = {.type = PERF_TYPE_TRACEPOINT,
                                    .size = sizeof event,
                                    .config = strtoull(id, NULL, 10),
                                    .disabled = true};
    // The event's BPF program runs in every thread, but only this one pays for counting it.
    return (int)syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

size_t hooks_count_programs(const char *name)
{
    size_t count = 0;
    for (uint32_t id = 0; bpf_prog_get_next_id(id, &id) == 0;) {
        struct bpf_prog_info info = {0};
        uint32_t size = sizeof info;
        SCOPED(close) int fd = bpf_prog_get_fd_by_id(id);
        count +=
            fd >= 0 && !bpf_obj_get_info_by_fd(fd, &info, &size) && string_equal(info.name, name);
    }
    return count;
}

uint64_t hooks_recursion_misses(int program_fd)
{
    struct bpf_prog_info info = {0};
    uint32_t size = sizeof info;
    return bpf_obj_get_info_by_fd(program_fd, &info, &size) ? 0 : info.recursion_misses;
}
