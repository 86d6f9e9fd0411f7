// What a live process and its kernel tell: the files of /proc, a runtime's reply and a seccomp
// filter. The same bytes stand for each of them.
#include "target/proc.h"

#include <fcntl.h>

#include "dotnet/ipc.h"
#include "dotnet/process.h"
#include "fuzz/fuzz.h"
#include "heap/native.h"
#include "locks/kernel_names.h"
#ifdef __x86_64__
#include "record/seccomp.h"
#endif

static void read_task(int dir)
{
    struct proc_stat stat;
    if (proc_read_stat(dir, 1, &stat))
        text_print(fuzz_text(), "%s %d\n", stat.name, proc_thread_state(stat.state));
    proc_read_status(dir, 1, &(struct proc_status){0});
    proc_read_schedule(dir, 1, &(struct proc_schedule){0});
    proc_read_syscall(dir, 1, &(struct proc_syscall){0});
}

static void read_process(int dir)
{
    struct target target = {0};
    proc_read_regions(dir, 0, &target);
    proc_read_command(dir, 0, &target.arena);
    dotnet_process_name(dir, &target.arena);
    dotnet_process_is_managed(dir);
    dotnet_process_headroom(dir, &(const char *){0});
    native_sample_process(dir, NULL, &(struct native_sample){0});
    DEFER(native_names_deinit) struct native_names names = {0};
    native_count_mappings(dir, 1, &names);
    vec_deinit(&target.regions);
    arena_deinit(&target.arena);
}

static void read_kallsyms(void)
{
    SCOPED(kernel_names_destroy) struct kernel_names *names = kernel_names_create(NULL);
    uint64_t address = kernel_names_address(names, "schedule");
    struct kernel_name name;
    if (kernel_names_function(names, address + 1, &name) ||
        kernel_names_variable(names, address, &name))
        text_print(fuzz_text(), "%s`%s\n", name.module, name.name);
}

static void run_filter(const uint8_t *data, size_t size)
{
#ifdef __x86_64__
    DEFER(filters_deinit) struct filters filters = {0};
    buffer_append(vec_push(&filters.programs, (struct buffer){0}), data, size);
    filters_punish(&filters, 9, (const uint64_t[6]){1, 2, UINT64_MAX});
#endif
}

FUZZ_TARGET(proc)
{
    fuzz_offer("*", data, size);
    read_task(AT_FDCWD);
    read_process(AT_FDCWD);
    read_kallsyms();
    SCOPED(close) int reply = open("reply", O_RDONLY);
    fuzz_ok(ipc_receive(reply, 0, &(uint64_t){0}));
    run_filter(data, size);
}
