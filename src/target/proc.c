#include "target/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"

enum {
    PATH_SIZE = 96,
    PF_IO_WORKER = 0x00000010,
    PF_USER_WORKER = 0x00004000,
    PF_KTHREAD = 0x00200000,
    // Columns of stat, as proc(5) numbers them.
    STAT_STATE = 3,
    STAT_FLAGS = 9,
    STAT_CHILD_FAULTS = 11,
    STAT_USER_TIME = 14,
    STAT_SYSTEM_TIME = 15,
};

int proc_open(int64_t pid)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%" PRId64, pid);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static const char *task_path(char path[PATH_SIZE], int64_t tid, const char *name)
{
    snprintf(path, PATH_SIZE, "task/%" PRId64 "/%s", tid, name);
    return tid ? path : name;
}

int proc_open_file(int dir, int64_t tid, const char *name, int flags)
{
    char path[PATH_SIZE];
    return openat(dir, task_path(path, tid, name), flags | O_CLOEXEC);
}

int proc_open_to_read(int64_t pid, const char *name)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%" PRId64 "/%s", pid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

bool proc_read(int dir, int64_t tid, const char *name, struct buffer *out)
{
    char path[PATH_SIZE];
    buffer_truncate(out, 0);
    SCOPED(error_free) struct error *err = file_read_at(dir, task_path(path, tid, name), out);
    return !err;
}

// With one call and no allocation, because this is done for every thread.
static bool read_line(int dir, int64_t tid, const char *name, char *line, size_t size)
{
    SCOPED(close) int fd = proc_open_file(dir, tid, name, O_RDONLY);
    ssize_t length = fd < 0 ? -1 : read(fd, line, size - 1);
    line[MAX(length, 0)] = '\0';
    return length > 0;
}

bool proc_read_stat(int dir, int64_t tid, struct proc_stat *out)
{
    char line[512];
    if (!read_line(dir, tid, "stat", line, sizeof line))
        return false;
    char *name = strchr(line, '('), *next = strrchr(line, ')'); // a name may hold either
    if (!name || !next || next < name || strlen(next) < 3)
        return false;
    *out = (struct proc_stat){.state = next[2]};
    memcpy(out->name, name + 1, MIN((size_t)(next - name - 1), sizeof out->name - 1));
    next += 3;
    uint64_t column[STAT_SYSTEM_TIME + 1];
    for (size_t i = STAT_STATE + 1; i < COUNT_OF(column); i++)
        column[i] = strtoull(next, &next, 10);
    out->is_kernel_thread = column[STAT_FLAGS] & PF_KTHREAD;
    out->is_kernel_worker = column[STAT_FLAGS] & (PF_IO_WORKER | PF_USER_WORKER);
    out->has_reaped = column[STAT_CHILD_FAULTS] != 0;
    out->cpu_ns =
        (column[STAT_USER_TIME] + column[STAT_SYSTEM_TIME]) * (1000000000 / sysconf(_SC_CLK_TCK));
    return true;
}

static const char *const state_letters[] = {
    [THREAD_STATE_UNKNOWN] = "",    [THREAD_RUNNING] = "R",  [THREAD_SLEEPING] = "SI",
    [THREAD_UNINTERRUPTIBLE] = "D", [THREAD_STOPPED] = "Tt", [THREAD_EXITED] = "ZX",
};

enum thread_state proc_thread_state(char letter)
{
    for (size_t state = 0; state < COUNT_OF(state_letters); state++)
        if (strchr(state_letters[state], letter))
            return (enum thread_state)state;
    return THREAD_STATE_UNKNOWN;
}

char proc_state_letter(enum thread_state state)
{
    return state_letters[state][0];
}

// Parses the numbers that follow `key` on its line, and returns how many there were.
static size_t status_numbers(const char *text, const char *key, int base, uint64_t *out,
                             size_t limit)
{
    char *next = strstr(text, key);
    size_t count = 0;
    for (next = next ? next + strlen(key) : NULL; next && *next == '\t' && count < limit;)
        out[count++] = strtoull(next, &next, base);
    return count;
}

static uint64_t status_number(const char *text, const char *key, int base, size_t index)
{
    uint64_t numbers[2] = {0};
    status_numbers(text, key, base, numbers, COUNT_OF(numbers));
    return numbers[index];
}

bool proc_read_status(int dir, int64_t tid, struct proc_status *out)
{
    DEFER(buffer_deinit) struct buffer file = {0};
    if (!proc_read(dir, tid, "status", &file))
        return false;
    const char *text = buffer_text(&file);
    uint64_t ids[33]; // one for each level of PID namespace
    size_t levels = status_numbers(text, "\nNSpid:", 10, ids, COUNT_OF(ids));
    *out = (struct proc_status){
        .pid = (int64_t)status_number(text, "\nTgid:", 10, 0),
        .tracer = (int64_t)status_number(text, "\nTracerPid:", 10, 0),
        .inner_id = levels > 1 ? (int64_t)ids[levels - 1] : 0,
        .uid = status_number(text, "\nUid:", 10, 1),
        .capabilities = status_number(text, "\nCapEff:", 16, 0),
        .threads = status_number(text, "\nThreads:", 10, 0),
        .private_bytes = 1024 * (status_number(text, "\nRssAnon:", 10, 0) +
                                 status_number(text, "\nVmSwap:", 10, 0)),
        .is_zombie = strstr(text, "\nState:\tZ") != NULL,
    };
    return out->pid != 0;
}

bool proc_read_schedule(int dir, int64_t tid, struct proc_schedule *out)
{
    char line[96], *next = line;
    if (!read_line(dir, tid, "schedstat", line, sizeof line))
        return false;
    uint64_t column[3];
    for (size_t i = 0; i < COUNT_OF(column); i++)
        column[i] = strtoull(next, &next, 10);
    *out = (struct proc_schedule){.cpu_ns = column[0], .runs = column[2]};
    return out->runs != 0; // a kernel that keeps no such counts gives zeroes
}

bool proc_read_syscall(int dir, int64_t tid, struct proc_syscall *out)
{
    char line[256], *next = line;
    *out = (struct proc_syscall){0};
    if (!read_line(dir, tid, "syscall", line, sizeof line))
        return false;
    out->running = string_starts(line, "running");
    if (out->running)
        return true;
    out->call.number = strtoll(next, &next, 10);
    out->call.known = out->call.number >= 0;
    for (size_t i = 0; out->call.known && i < COUNT_OF(out->call.args); i++)
        out->call.args[i] = strtoull(next, &next, 16);
    out->sp = strtoull(next, &next, 16);
    out->pc = strtoull(next, &next, 16);
    return true;
}

bool proc_sleeps_in(int dir, int64_t tid, const char *function)
{
    char line[96];
    return read_line(dir, tid, "wchan", line, sizeof line) && string_starts(line, function);
}

bool proc_list_threads(int dir, u64_vec *out)
{
    out->count = 0;
    int fd = proc_open_file(dir, 0, "task", O_RDONLY | O_DIRECTORY);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        close_scoped(&fd);
        return false;
    }
    uint64_t tid;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (string_to_u64(entry->d_name, &tid))
            vec_push(out, tid);
    closedir(folder);
    return out->count > 0;
}

static char *skip_word(char *text)
{
    text += strspn(text, " ");
    return text + strcspn(text, " ");
}

bool proc_parse_region(const char *line, struct region *out)
{
    char *next;
    *out = (struct region){.start = strtoull(line, &next, 16)};
    if (*next != '-')
        return false;
    out->end = strtoull(next + 1, &next, 16);
    if (strnlen(next, 6) < 6)
        return false;
    out->flags = (next[1] == 'r' ? REGION_READ : 0) | (next[2] == 'w' ? REGION_WRITE : 0) |
                 (next[3] == 'x' ? REGION_EXECUTE : 0) | (next[4] == 's' ? REGION_SHARED : 0);
    out->file_offset = strtoull(next + 5, &next, 16);
    next = skip_word(skip_word(next)); // device and inode
    next += strspn(next, " ");
    out->path = *next ? next : NULL;
    return true;
}

bool proc_read_regions(int dir, int64_t tid, struct target *target)
{
    DEFER(buffer_deinit) struct buffer file = {0};
    if (!proc_read(dir, tid, "maps", &file) || !file.size)
        return false;
    target->regions.count = 0;
    char *rest = file.data;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        struct region region;
        if (!proc_parse_region(line, &region))
            continue;
        // The file comes in pieces, between which the mappings can change. The later word counts.
        while (target->regions.count && vec_last(&target->regions)->end > region.start)
            target->regions.count--;
        region.path = arena_strdup(&target->arena, region.path);
        vec_push(&target->regions, region);
    }
    return true;
}

const char *proc_read_command(int dir, int64_t tid, struct arena *arena)
{
    DEFER(buffer_deinit) struct buffer file = {0};
    if (!proc_read(dir, tid, "cmdline", &file))
        return NULL;
    while (file.size && (!file.data[file.size - 1] || file.data[file.size - 1] == ' '))
        buffer_truncate(&file, file.size - 1);
    for (size_t i = 0; i < file.size; i++)
        if (!file.data[i] || file.data[i] == '\n')
            file.data[i] = ' ';
    return file.size ? arena_strdup(arena, file.data) : NULL;
}
