#include "record/mappings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/living.h"
#include "target/elf_image.h"
#include "target/proc.h"

enum {
    READ_SIZE = 64 * 1024,
    INODE_COLUMN = 4,
    LEAST_STACK_ROOM = 128 << 20, // the kernel keeps this much free, whatever the limit is
    MOST_STACK_ROOM = 1 << 30,
    STACK_GUARD = 1 << 20,
};

static uint64_t stack_room(uint64_t limit)
{
    return MAX(ALIGN_UP(MIN(limit, MOST_STACK_ROOM), STACK_GUARD), LEAST_STACK_ROOM - STACK_GUARD);
}

struct error *mappings_init(struct mappings *mappings, int dir, int64_t pid)
{
    struct rlimit limit = {0};
    prlimit((pid_t)pid, RLIMIT_STACK, NULL, &limit);
    *mappings =
        (struct mappings){dir, .fd = proc_open_file(dir, living_thread(dir), "maps", O_RDONLY)};
    mappings->stack_limit = stack_room(limit.rlim_cur);
    return mappings->fd < 0 ? error_errno("cannot read the process's mappings") : NULL;
}

void mappings_deinit(struct mappings *mappings)
{
    if (mappings->fd > 0)
        close(mappings->fd);
    buffer_deinit(&mappings->text);
    vec_deinit(&mappings->all);
}

static uint64_t inode_of(const char *line)
{
    for (int column = 0; column < INODE_COLUMN && line; column++)
        line = strchr(line + 1, ' ');
    return line ? strtoull(line, NULL, 10) : 0;
}

// False if the thread through which it was opened has gone.
static bool read_text(struct mappings *mappings)
{
    struct buffer *text = &mappings->text;
    buffer_truncate(text, 0);
    for (ssize_t size = 1; size > 0;) {
        size_t offset = text->size;
        size = pread(mappings->fd, buffer_extend(text, READ_SIZE), READ_SIZE, (off_t)offset);
        buffer_truncate(text, offset + MAX(size, 0));
        if (size < 0 && errno == ESRCH)
            return false;
    }
    return true;
}

// False if the whole process has.
static bool open_again(struct mappings *mappings)
{
    for (int64_t tid; (tid = living_thread(mappings->dir));) {
        int fd = proc_open_file(mappings->dir, tid, "maps", O_RDONLY);
        char byte;
        if (fd >= 0 && pread(fd, &byte, 1, 0) == 1) {
            close(mappings->fd);
            mappings->fd = fd;
            return true;
        }
        bool is_refused = fd < 0 && errno != ENOENT && errno != ESRCH;
        close_scoped(&fd);
        if (is_refused || living_thread(mappings->dir) == tid)
            break;
    }
    return false;
}

void mappings_refresh(struct mappings *mappings)
{
    struct buffer *text = &mappings->text;
    if (mappings->fresh)
        return;
    mappings->fresh = true;
    mappings->all.count = 0;
    while (!read_text(mappings) && open_again(mappings))
        continue;
    for (char *rest = text->data, *line; (line = strsep(&rest, "\n"));) {
        struct mapping mapping;
        if (!proc_parse_region(line, &mapping.region))
            continue;
        mapping.inode = inode_of(line);
        vec_push(&mappings->all, mapping);
    }
}

const struct mapping *mappings_at(struct mappings *mappings, uint64_t address)
{
    mappings_refresh(mappings);
    vec_each (mapping, &mappings->all)
        if (address >= mapping->region.start && address < mapping->region.end)
            return mapping;
    return NULL;
}

const struct mapping *mappings_labelled(struct mappings *mappings, const char *label)
{
    mappings_refresh(mappings);
    vec_each (mapping, &mappings->all)
        if (string_equal(mapping->region.path, label))
            return mapping;
    return NULL;
}

uint64_t mappings_lowest_extent(const struct mappings *mappings, const struct mapping *mapping)
{
    const struct region *region = &mapping->region;
    if (!string_equal(region->path, "[stack]"))
        return region->start;
    uint64_t floor = mapping > mappings->all.items ? mapping[-1].region.end : 0;
    return MIN(region->start, MAX(floor, region->end - mappings->stack_limit));
}

struct region mappings_raise_stack_limit(struct mappings *mappings, uint64_t limit)
{
    if (stack_room(limit) <= mappings->stack_limit)
        return (struct region){0};
    const struct mapping *stack = mappings_labelled(mappings, "[stack]");
    if (!stack)
        return (struct region){0};
    struct region added = stack->region;
    added.end = mappings_lowest_extent(mappings, stack);
    mappings->stack_limit = stack_room(limit);
    added.start = mappings_lowest_extent(mappings, stack);
    return added;
}

bool mappings_free(struct mappings *mappings, uint64_t start, uint64_t end)
{
    mappings_refresh(mappings);
    vec_each (mapping, &mappings->all) {
        const struct region *region = &mapping->region;
        uint64_t room = string_equal(region->path, "[stack]") ? MOST_STACK_ROOM + STACK_GUARD : 0;
        if (region->end > start && region->start < end + room)
            return false;
    }
    return true;
}

static int if_same_inode(int fd, uint64_t inode)
{
    struct stat status;
    if (fd < 0 || (fstat(fd, &status) == 0 && status.st_ino == inode))
        return fd;
    close(fd);
    return -1;
}

int mapping_open(int dir, const struct mapping *mapping)
{
    const struct region *region = &mapping->region;
    SCOPED(free)
    char *name = xasprintf("map_files/%" PRIx64 "-%" PRIx64, region->start, region->end);
    struct stat status;
    int fd = -1;
    if (fstatat(dir, name, &status, 0) == 0) // needs a capability; a device must not be opened
        return S_ISREG(status.st_mode) ? proc_open_file(dir, 0, name, O_RDONLY) : -1;
    SCOPED(close) int root = proc_open_file(dir, living_thread(dir), "root", O_PATH);
    if (root >= 0 && region->path)
        fd = if_same_inode(file_open_in_root(root, region->path), mapping->inode);
    return fd >= 0 ? fd
                   : if_same_inode(proc_open_file(dir, living_thread(dir), "exe", O_RDONLY),
                                   mapping->inode);
}
