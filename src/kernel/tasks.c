#include "kernel/tasks.h"

#include "kernel/list.h"
#include "kernel/names.h"

// From linux/sched.h. These are macros, which no type information has.
enum {
    STATE_UNINTERRUPTIBLE = 0x2,
    STATE_REPORTED = 0x7f,
    STATE_WAKE_KILL = 0x100,
    STATE_NO_LOAD = 0x400,
    STATE_FROZEN = 0x8000,
    FLAG_FROZEN = 0x10000, // before 6.1
};

enum {
    MOST_PIDS = 1 << 22,
    MOST_CPUS = 8192,
    USUAL_STACK_SIZE = 16384,
    LARGEST_STACK = 1 << 18,
};

struct census {
    struct kernel *kernel;
    u64_vec tasks;
    struct map seen;
    bool damaged;
};

static void census_deinit(struct census *census)
{
    vec_deinit(&census->tasks);
    map_deinit(&census->seen);
}

static uint64_t get(struct kernel *kernel, uint64_t task, const char *path)
{
    return kernel_get(kernel, task, "task_struct", path);
}

static struct field field(struct kernel *kernel, const char *path)
{
    return types_field(kernel->types, "task_struct", path);
}

// One damaged member does not make a task something else.
static bool is_task(struct kernel *kernel, uint64_t task)
{
    uint64_t leader = get(kernel, task, "group_leader"), tgid = get(kernel, task, "tgid");
    uint64_t stack = get(kernel, task, "stack"), pid = get(kernel, task, "pid");
    int signs =
        (leader == task || (is_kernel_pointer(leader) && get(kernel, leader, "pid") == tgid)) +
        (pid && pid <= MOST_PIDS && tgid && tgid <= MOST_PIDS) +
        (is_kernel_pointer(stack) && stack % 4096 == 0) +
        is_kernel_pointer(get(kernel, task, "signal")) +
        is_kernel_pointer(get(kernel, task, "real_parent"));
    return signs >= 4;
}

static void add(struct census *census, uint64_t task)
{
    if (map_slot(&census->seen, task)->number++)
        return;
    if (is_task(census->kernel, task))
        vec_push(&census->tasks, task);
    else
        census->damaged = true;
}

static void add_list(struct census *census, uint64_t head, const char *link)
{
    DEFER(vec_deinit) u64_vec entries = {0};
    census->damaged |=
        !list_entries(census->kernel, head, field(census->kernel, link).offset, &entries);
    vec_each (entry, &entries)
        add(census, *entry);
}

static void add_threads(struct census *census)
{
    struct kernel *kernel = census->kernel;
    uint64_t threads = types_field(kernel->types, "signal_struct", "thread_head").offset;
    DEFER(map_deinit) struct map groups = {0};
    for (size_t i = 0; i < census->tasks.count; i++) {
        uint64_t signal = get(kernel, census->tasks.items[i], "signal");
        if (get(kernel, census->tasks.items[i], "pid") && !map_slot(&groups, signal)->number++)
            add_list(census, signal + threads, "thread_node");
    }
}

// Where the list of processes is broken, the tree of parents and children leads to the rest.
static void add_descendants(struct census *census)
{
    for (size_t done = 0; done < census->tasks.count; add_threads(census))
        for (; done < census->tasks.count; done++)
            add_list(census, census->tasks.items[done] + field(census->kernel, "children").offset,
                     "sibling");
}

static void load_cpus(struct kernel *kernel)
{
    uint64_t offsets = names_address(kernel, "__per_cpu_offset");
    uint64_t count = kernel_number(kernel, names_address(kernel, "nr_cpu_ids"), 4);
    if (!offsets) // built for one CPU
        vec_push(&kernel->per_cpu_offsets, 0);
    for (uint64_t cpu = 0; offsets && cpu < (count ? MIN(count, (uint64_t)MOST_CPUS) : MOST_CPUS);
         cpu++) {
        uint64_t offset = kernel_number(kernel, offsets + cpu * sizeof offset, sizeof offset);
        if (!count && !offset)
            break;
        vec_push(&kernel->per_cpu_offsets, offset);
    }
}

uint64_t tasks_per_cpu(struct kernel *kernel, const char *name, int64_t cpu)
{
    if ((uint64_t)cpu >= kernel->per_cpu_offsets.count)
        return 0;
    uint64_t address = 0;
    if (!string_map_find(&kernel->per_cpu_variables, name, strlen(name))) {
        bool found = names_per_cpu(kernel, name, &address);
        string_map_slot(&kernel->per_cpu_variables, name, strlen(name))->number =
            found ? address : 0;
    }
    address = string_map_find(&kernel->per_cpu_variables, name, strlen(name))->number;
    return address ? address + kernel->per_cpu_offsets.items[cpu] : 0;
}

static uint64_t run_queue_member(struct kernel *kernel, int64_t cpu, const char *path)
{
    return kernel_get(kernel, tasks_per_cpu(kernel, "runqueues", cpu), "rq", path);
}

static char state_letter(struct kernel *kernel, uint64_t task, uint64_t state)
{
    uint64_t exit_state = get(kernel, task, "exit_state");
    if (exit_state)
        return exit_state & 0x10 ? 'X' : 'Z';
    if (state & STATE_NO_LOAD && state & STATE_UNINTERRUPTIBLE)
        return 'I';
    unsigned reported = state & STATE_REPORTED;
    // A frozen task, and one that waits for a real-time lock, have only higher bits.
    if (!reported)
        return state >> 12 ? 'D' : state & 0x80 ? 'X' : 'R';
    return "SDTtXZP"[31 - __builtin_clz(reported)];
}

// An idle CPU's clock stands still, so the time is that of the latest.
static uint64_t latest_clock(struct kernel *kernel)
{
    uint64_t latest = 0;
    for (size_t cpu = 0; cpu < kernel->per_cpu_offsets.count; cpu++)
        latest = MAX(latest, run_queue_member(kernel, (int64_t)cpu, "clock"));
    return latest;
}

static struct kernel_task read_task(struct kernel *kernel, uint64_t address, uint64_t clock)
{
    struct kernel_task task = kernel_task_unknown();
    task.address = address;
    task.pid = (int64_t)get(kernel, address, "pid");
    task.tgid = (int64_t)get(kernel, address, "tgid");
    task.flags = (int64_t)get(kernel, address, "flags");
    uint64_t state = get(kernel, address, field(kernel, "__state").known ? "__state" : "state");
    task.state = state_letter(kernel, address, state);
    task.may_sleep_long = state & (STATE_WAKE_KILL | STATE_FROZEN) || task.flags & FLAG_FROZEN;
    task.cpu =
        (int64_t)get(kernel, address, field(kernel, "cpu").known ? "cpu" : "thread_info.cpu");
    task.stack_start = get(kernel, address, "stack");
    task.stack_size = task.stack_start ? kernel->stack_size : 0;
    uint32_t uid;
    struct field uid_field = types_field(kernel->types, "cred", "uid");
    if (kernel_read(kernel, get(kernel, address, "real_cred") + uid_field.offset, &uid, sizeof uid))
        task.uid = le32toh(uid);
    // During a switch both tasks are on the CPU, and neither's saved context can be relied on.
    task.on_cpu =
        get(kernel, address, "on_cpu") || run_queue_member(kernel, task.cpu, "curr") == address;
    uint64_t last_ran = get(kernel, address, "se.exec_start");
    uint64_t own_clock = run_queue_member(kernel, task.cpu, "clock");
    uint64_t now = run_queue_member(kernel, task.cpu, "clock_task") + (clock - own_clock);
    if (!task.on_cpu && last_ran && own_clock && now > last_ran)
        task.off_cpu_ns = now - last_ran;
    return task;
}

static uint64_t find_stack_size(struct kernel *kernel, const u64_vec *tasks)
{
    uint64_t page = (uint64_t)1 << kernel->boot.mmu.page_bits, previous = 0;
    vec_each (task, tasks) {
        uint64_t area = get(kernel, *task, "stack_vm_area");
        uint64_t size = area ? kernel_get(kernel, area, "vm_struct", "nr_pages") * page : 0;
        if (size && size == previous && size <= LARGEST_STACK)
            return size;
        previous = size;
    }
    uint64_t size = kernel->has_variables ? names_address(kernel, "__end_init_task") -
                                                names_address(kernel, "__start_init_task")
                                          : 0;
    return size && size <= LARGEST_STACK && size % 4096 == 0 ? size : USUAL_STACK_SIZE;
}

static int compare_tasks(const void *left, const void *right)
{
    const struct kernel_task *a = left, *b = right;
    if (a->tgid != b->tgid)
        return COMPARE(a->tgid, b->tgid);
    return a->pid != b->pid ? COMPARE(a->pid, b->pid) : COMPARE(a->cpu, b->cpu);
}

void tasks_load(struct kernel *kernel, struct kernel_dump *dump)
{
    uint64_t first = names_address(kernel, "init_task");
    if (!first || !field(kernel, "tasks").known)
        return;
    DEFER(census_deinit) struct census census = {.kernel = kernel};
    load_cpus(kernel);
    add(&census, first);
    add_list(&census, first + field(kernel, "tasks").offset, "tasks");
    // The other CPUs' idle tasks are on no list, and a task that exits has left them.
    for (size_t cpu = 0; cpu < kernel->per_cpu_offsets.count; cpu++) {
        const uint64_t tasks[] = {run_queue_member(kernel, (int64_t)cpu, "idle"),
                                  run_queue_member(kernel, (int64_t)cpu, "curr"),
                                  kernel_number(kernel,
                                                tasks_per_cpu(kernel, "__entry_task", (int64_t)cpu),
                                                sizeof(uint64_t))};
        for (size_t i = 0; i < COUNT_OF(tasks); i++)
            if (tasks[i])
                add(&census, tasks[i]);
    }
    add_threads(&census);
    if (census.damaged) {
        add_descendants(&census);
        target_note(
            kernel->target,
            "the task list is damaged, loops, or is not all in the dump; it was walked from "
            "both ends and from parents to children, but tasks may be missing");
    }
    kernel->stack_size = find_stack_size(kernel, &census.tasks);
    DEFER(vec_deinit) VEC(struct kernel_task) tasks = {0};
    uint64_t clock = latest_clock(kernel);
    vec_each (address, &census.tasks)
        vec_push(&tasks, read_task(kernel, *address, clock));
    vec_sort(&tasks, compare_tasks);
    vec_each (task, &tasks)
        kernel_dump_add_task(kernel->target, dump, task,
                             kernel_get_text(kernel, task->address, "task_struct", "comm"));
    kernel->target->all_threads = !census.damaged;
    dump->cpu_count = (unsigned)kernel->per_cpu_offsets.count;
}
