#include "target/relatives.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "target/proc.h"

enum {
    MOST_RELATIVES = 128,
    MOST_DESCRIPTORS = 4096, // of each
};

bool relatives_children(int64_t pid, u64_vec *out)
{
    SCOPED(close) int dir = proc_open(pid);
    DEFER(vec_deinit) u64_vec threads = {0};
    DEFER(buffer_deinit) struct buffer text = {0};
    if (dir < 0 || !proc_list_threads(dir, &threads))
        return false;
    vec_each (tid, &threads) {
        if (!proc_read(dir, (int64_t)*tid, "children", &text))
            return false;
        char *end;
        for (const char *at = buffer_text(&text);; at = end) {
            uint64_t child = strtoull(at, &end, 10);
            if (end == at)
                break;
            vec_push(out, child);
        }
    }
    return true;
}

static int64_t parent_of(int64_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    DEFER(buffer_deinit) struct buffer text = {0};
    if (dir < 0 || !proc_read(dir, 0, "status", &text))
        return 0;
    const char *line = strstr(buffer_text(&text), "\nPPid:");
    return line ? strtoll(line + strlen("\nPPid:"), NULL, 10) : 0;
}

// Appends the process and its descendants, but for those that an earlier call has added.
static bool add_tree(struct relatives *out, int64_t root)
{
    bool complete = true;
    size_t next = out->pids.count;
    vec_push(&out->pids, (uint64_t)root);
    for (; next < MIN(out->pids.count, MOST_RELATIVES); next++) {
        DEFER(vec_deinit) u64_vec children = {0};
        complete &= relatives_children((int64_t)out->pids.items[next], &children);
        vec_each (child, &children)
            if (*child != out->pids.items[0] && *child != (uint64_t)getpid())
                vec_push(&out->pids, *child);
    }
    return complete && out->pids.count <= MOST_RELATIVES;
}

void relatives_find(int64_t pid, struct relatives *out)
{
    *out = (struct relatives){0};
    out->has_all_own = add_tree(out, pid);
    out->own = out->pids.count;
    // The children of init have nothing in common.
    int64_t parent = parent_of(pid);
    out->has_all_others = parent > 1 && add_tree(out, parent);
    out->pids.count = MIN(out->pids.count, MOST_RELATIVES);
}

void relatives_deinit(struct relatives *relatives)
{
    vec_deinit(&relatives->pids);
}

static bool has_socket(int64_t pid)
{
    SCOPED(free) char *path = xasprintf("/proc/%lld/fd", (long long)pid);
    DIR *folder = opendir(path);
    bool found = !folder;
    for (const struct dirent *entry; !found && (entry = readdir(folder));) {
        char link[sizeof "socket:"] = {0};
        // A service's standard streams are often sockets, to its log.
        found = strtol(entry->d_name, NULL, 10) > STDERR_FILENO &&
                readlinkat(dirfd(folder), entry->d_name, link, sizeof link - 1) > 0 &&
                string_equal(link, "socket:");
    }
    if (folder)
        closedir(folder);
    return found;
}

bool relatives_may_have_passed_on(int64_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_stat stat;
    if (dir < 0 || !proc_read_stat(dir, 0, &stat) || stat.has_reaped || has_socket(pid))
        return true;
    DEFER(vec_deinit) u64_vec children = {0};
    relatives_children(pid, &children);
    vec_each (child, &children) {
        SCOPED(close) int child_dir = proc_open((int64_t)*child);
        if (child_dir >= 0 && proc_read_stat(child_dir, 0, &stat) && stat.state == 'Z')
            return true;
    }
    return false;
}

// The link's own mode tells how the file was opened. The cached attributes are enough to know a
// pipe, and asking for more could hang on a dead network file system.
static bool is_end(int folder, const char *name, uint64_t device, uint64_t inode, bool for_writing)
{
    struct statx file;
    struct stat link;
    return statx(folder, name, AT_STATX_DONT_SYNC, STATX_INO, &file) == 0 &&
           file.stx_ino == inode && makedev(file.stx_dev_major, file.stx_dev_minor) == device &&
           fstatat(folder, name, &link, AT_SYMLINK_NOFOLLOW) == 0 &&
           link.st_mode & (for_writing ? S_IWUSR : S_IRUSR);
}

bool relatives_holding(const struct relatives *relatives, uint64_t device, uint64_t inode,
                       bool for_writing, u64_vec *out)
{
    bool saw_own = relatives->has_all_own, saw_others = relatives->has_all_others;
    bool others_hold = false;
    vec_each (pid, &relatives->pids) {
        SCOPED(free) char *path = xasprintf("/proc/%llu/fd", (unsigned long long)*pid);
        DIR *folder = opendir(path);
        bool is_own = (size_t)(pid - relatives->pids.items) < relatives->own;
        bool *saw_all = is_own ? &saw_own : &saw_others;
        if (!folder) {
            *saw_all = false;
            continue;
        }
        size_t seen = 0;
        for (const struct dirent *entry; (entry = readdir(folder)) && seen++ < MOST_DESCRIPTORS;) {
            errno = 0;
            if (is_end(dirfd(folder), entry->d_name, device, inode, for_writing)) {
                vec_push(out, *pid);
                others_hold |= !is_own;
                break;
            }
            // A folder may be listed whose links may not be followed.
            *saw_all &= errno != EACCES && errno != EPERM;
        }
        *saw_all &= seen <= MOST_DESCRIPTORS;
        closedir(folder);
    }
    return saw_own && (saw_others || !others_hold);
}
