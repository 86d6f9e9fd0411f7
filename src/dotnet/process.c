#include "dotnet/process.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/decode.h"
#include "base/file.h"
#include "base/strings.h"
#include "target/proc.h"

enum {
    STAT_NAME = 2, // columns of /proc/PID/stat
    STAT_START_TIME = 22,
    CONTAINER_ID_LENGTH = 64,
    CONTAINER_ID_SHOWN = 12,
};

struct error *dotnet_process_open(int64_t pid, int *dir)
{
    *dir = proc_open(pid);
    struct proc_status status;
    if (*dir < 0 || !proc_read_status(*dir, 0, &status))
        return error_remedy(error_new("there is no process %" PRId64, pid),
                            "`hindcast ps` lists the .NET processes");
    if (status.pid != pid)
        return error_remedy(error_new("%" PRId64 " is a thread", pid), "name its process, %" PRId64,
                            status.pid);
    return NULL;
}

bool dotnet_process_number(const char *text, const char *key, uint64_t *out)
{
    for (const char *line = text; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (!string_starts(line, key))
            continue;
        char *end;
        uint64_t number = strtoull(line + strlen(key), &end, 10);
        if (end == line + strlen(key))
            return false;
        *out = string_starts(end, " kB") ? number * 1024 : number;
        return true;
    }
    return false;
}

const char *dotnet_process_name(int dir, struct arena *arena)
{
    struct proc_stat stat;
    DEFER(buffer_deinit) struct buffer words = {0};
    if (!proc_read_stat(dir, 0, &stat))
        return "";
    if (string_equal(stat.name, "dotnet") && proc_read(dir, 0, "cmdline", &words)) {
        for (size_t at = 0; at < words.size; at += strlen(words.data + at) + 1) {
            const char *name = path_basename(words.data + at);
            if (string_ends(name, ".dll"))
                return arena_strndup(arena, name, strlen(name) - strlen(".dll"));
        }
    }
    return arena_strdup(arena, stat.name);
}

static uint64_t start_time(int dir)
{
    DEFER(buffer_deinit) struct buffer stat = {0};
    const char *at = proc_read(dir, 0, "stat", &stat) ? strrchr(buffer_text(&stat), ')') : NULL;
    for (int column = STAT_NAME; at && column < STAT_START_TIME; column++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

static void put_temporary_folder(int dir, struct buffer *path)
{
    DEFER(buffer_deinit) struct buffer variables = {0};
    const char *folder = "";
    if (proc_read(dir, 0, "environ", &variables))
        for (size_t at = 0; at < variables.size; at += strlen(variables.data + at) + 1)
            if (!*folder && string_starts(variables.data + at, "TMPDIR="))
                folder = variables.data + at + strlen("TMPDIR=");
    buffer_printf(path, "%s%s", *folder ? folder : "/tmp", string_ends(folder, "/") ? "" : "/");
}

// A container's symbolic links must not lead out of its own root.
static int open_as_process(int dir, const char *path)
{
    bool absolute = *path == '/';
    SCOPED(close) int base = openat(dir, absolute ? "root" : "cwd", O_PATH | O_CLOEXEC);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | O_NOFOLLOW,
                           .resolve = absolute ? RESOLVE_IN_ROOT : 0};
    if (base < 0)
        return -1;
    int fd = (int)syscall(SYS_openat2, base, path, &how, sizeof how);
    if (fd < 0 && (errno == ENOSYS || errno == EPERM))
        fd = openat(base, path + strspn(path, "/"), (int)how.flags);
    return fd;
}

// A killed process leaves its socket behind, so the start time in the name matters.
int dotnet_process_socket(int dir, struct buffer *path)
{
    struct proc_status status;
    buffer_truncate(path, 0);
    if (!proc_read_status(dir, 0, &status))
        return -1;
    put_temporary_folder(dir, path);
    buffer_printf(path, "dotnet-diagnostic-%" PRId64 "-%" PRIu64 "-socket",
                  status.inner_id ? status.inner_id : status.pid, start_time(dir));
    int fd = open_as_process(dir, path->data);
    struct stat file;
    if (fd < 0 || (!fstat(fd, &file) && S_ISSOCK(file.st_mode)))
        return fd;
    close(fd);
    errno = ENOTSOCK;
    return -1;
}

// The folder's name is the version, for a shared runtime: ".../8.0.15/libcoreclr.so".
static const char *runtime_version(const char *maps, const char *library, struct arena *arena)
{
    const char *folder = memrchr(maps, '/', library - maps);
    if (!folder || !isdigit((unsigned char)folder[1]) || !memchr(folder, '.', library - folder))
        return NULL;
    static const char shared[] = "/Microsoft.NETCore.App";
    size_t length = sizeof shared - 1;
    if ((size_t)(folder - maps) < length || memcmp(folder - length, shared, length))
        return NULL;
    return arena_strndup(arena, folder + 1, library - folder - 1);
}

// A single-file program has the runtime linked in, and shows only by what the runtime maps.
static bool maps_show_runtime(const char *maps)
{
    return strstr(maps, "/libcoreclr.so") || strstr(maps, "/memfd:doublemapper");
}

bool dotnet_process_is_managed(int dir)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    SCOPED(close) int socket = dotnet_process_socket(dir, &text);
    return socket >= 0 ||
           (proc_read(dir, 0, "maps", &text) && maps_show_runtime(buffer_text(&text)));
}

static const char *container_id(const char *cgroups, struct arena *arena)
{
    for (const char *at = cgroups; *at; at++) {
        size_t length = strspn(at, "0123456789abcdef");
        if (length == CONTAINER_ID_LENGTH)
            return arena_strndup(arena, at, CONTAINER_ID_SHOWN);
        at += length ? length - 1 : 0;
    }
    return NULL;
}

static void consider(struct dotnet_processes *processes, int64_t pid, struct buffer *text)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_stat stat;
    struct proc_status status;
    if (dir < 0 || !proc_read_stat(dir, 0, &stat) || stat.is_kernel_thread ||
        !proc_read_status(dir, 0, &status))
        return;
    if (!proc_read(dir, 0, "maps", text)) {
        processes->hidden += errno == EACCES || errno == EPERM;
        return;
    }
    struct arena *arena = &processes->arena;
    const char *maps = buffer_text(text), *library = strstr(maps, "/libcoreclr.so");
    struct dotnet_process process = {.pid = pid, .inner_pid = status.inner_id, .uid = status.uid};
    process.runtime = library ? runtime_version(maps, library, arena) : NULL;
    bool has_runtime = maps_show_runtime(maps);
    SCOPED(close) int socket = dotnet_process_socket(dir, text);
    if (socket < 0 && !has_runtime)
        return;
    process.socket = socket < 0 ? NULL : arena_strdup(arena, text->data);
    process.name = dotnet_process_name(dir, arena);
    process.command = proc_read_command(dir, 0, arena);
    if (proc_read(dir, 0, "cgroup", text))
        process.container = container_id(buffer_text(text), arena);
    if (proc_read(dir, 0, "status", text))
        dotnet_process_number(buffer_text(text), "VmRSS:", &process.working_set);
    vec_push(&processes->list, process);
}

struct error *dotnet_processes_list(struct dotnet_processes *out)
{
    DIR *folder = opendir("/proc");
    if (!folder)
        return error_remedy(error_errno("/proc"), "mount it: mount -t proc proc /proc");
    DEFER(buffer_deinit) struct buffer text = {0};
    uint64_t pid;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (string_to_u64(entry->d_name, &pid))
            consider(out, (int64_t)pid, &text);
    closedir(folder);
    return NULL;
}

void dotnet_processes_deinit(struct dotnet_processes *processes)
{
    vec_deinit(&processes->list);
    arena_deinit(&processes->arena);
}

struct cgroup_layout {
    const char *marker; // what precedes the path in /proc/PID/cgroup
    const char *mount, *limit, *usage, *reclaimable;
};

static const struct cgroup_layout cgroup_layouts[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_inactive_file "},
};

static bool read_number(const char *folder, const char *name, const char *key, uint64_t *out)
{
    SCOPED(free) char *path = xasprintf("%s/%s", folder, name);
    DEFER(buffer_deinit) struct buffer text = {0};
    SCOPED(error_free) struct error *err = file_read(path, &text);
    return !err && dotnet_process_number(buffer_text(&text), key, out);
}

// Every ancestor's limit binds too. Inside a container only the mount's own files may exist.
static uint64_t cgroup_headroom(const struct cgroup_layout *layout, const char *path)
{
    SCOPED(free) char *folder = xasprintf("%s%s", layout->mount, path);
    uint64_t least = UINT64_MAX;
    while (strlen(folder) >= strlen(layout->mount)) {
        uint64_t limit, usage, reclaimable = 0;
        if (read_number(folder, layout->limit, "", &limit) &&
            read_number(folder, layout->usage, "", &usage)) {
            read_number(folder, "memory.stat", layout->reclaimable, &reclaimable);
            usage -= MIN(usage, reclaimable);
            least = MIN(least, limit - MIN(limit, usage));
        }
        *strrchr(folder, '/') = '\0';
    }
    return least;
}

uint64_t dotnet_process_headroom(int dir, const char **limit)
{
    uint64_t least = UINT64_MAX;
    read_number("/proc", "meminfo", "MemAvailable:", &least);
    *limit = "the machine's free memory";
    DEFER(buffer_deinit) struct buffer cgroups = {0};
    char *rest = proc_read(dir, 0, "cgroup", &cgroups) ? cgroups.data : NULL;
    for (char *line; rest && (line = decode_next_line(&rest));) {
        for (size_t i = 0; i < COUNT_OF(cgroup_layouts); i++) {
            const struct cgroup_layout *layout = &cgroup_layouts[i];
            const char *marker = strstr(line, layout->marker);
            uint64_t room =
                marker ? cgroup_headroom(layout, marker + strlen(layout->marker)) : UINT64_MAX;
            if (room < least) {
                least = room;
                *limit = "its cgroup's limit";
            }
        }
    }
    return least;
}
