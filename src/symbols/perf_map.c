// Names generated code from /tmp/perf-PID.map, whose lines are "START SIZE NAME" in hexadecimal.
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "symbols/locate.h"
#include "symbols/reader.h"

struct code_blob {
    uint64_t start, size;
    const char *name; // within the text, so a newer line's is further on
    uint64_t reach;   // the furthest end of this blob and those before it
};

struct perf_map {
    struct symbols *symbols;
    bool loaded;
    char *text;
    VEC(struct code_blob) blobs; // by start
};

static int open_map(struct symbols *symbols)
{
    const struct target *target = symbols_target(symbols);
    int64_t pid = target->inner_pid ? target->inner_pid : target->pid;
    vec_each (folder, &symbols_options(symbols)->folders) {
        SCOPED(free) char *path = xasprintf("%s/perf-%" PRId64 ".map", *folder, pid);
        int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (fd >= 0)
            return fd;
    }
    SCOPED(free) char *path = xasprintf("/tmp/perf-%" PRId64 ".map", pid);
    return locate_target_file(symbols, path);
}

static void parse_line(struct perf_map *map, char *line)
{
    char *size_text, *name;
    uint64_t start = strtoull(line, &size_text, 16), size = strtoull(size_text, &name, 16);
    if (size_text == line || name == size_text || *name != ' ')
        return;
    name += strspn(name, " ");
    if (*name)
        vec_push(&map->blobs, {start, size, name, 0});
}

static int compare_starts(const void *a, const void *b)
{
    return COMPARE(((const struct code_blob *)a)->start, ((const struct code_blob *)b)->start);
}

// Read rather than mapped: the runtime may rewrite the file meanwhile.
static void load(struct perf_map *map)
{
    map->loaded = true;
    SCOPED(close) int fd = open_map(map->symbols);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    map->text = calloc(1, (size_t)status.st_size + 1);
    if (!map->text || !fd_pread_all(fd, map->text, (size_t)status.st_size, 0))
        return;
    for (char *rest = map->text, *line; (line = strsep(&rest, "\r\n"));)
        parse_line(map, line);
    vec_sort(&map->blobs, compare_starts);
    uint64_t reach = 0;
    vec_each (blob, &map->blobs)
        blob->reach = reach = MAX(reach, blob->start + blob->size);
}

static void *open_namer(struct symbols *symbols)
{
    if (!symbols_target(symbols)->pid)
        return NULL;
    struct perf_map *map = xcalloc(1, sizeof *map);
    map->symbols = symbols;
    return map;
}

static void close_namer(void *state)
{
    struct perf_map *map = state;
    vec_deinit(&map->blobs);
    free(map->text);
    free(map);
}

// Runtimes reuse addresses, so the newest line wins.
static const struct code_blob *newest_at(const struct perf_map *map, uint64_t address)
{
    const struct code_blob *blobs = map->blobs.items, *newest = NULL;
    size_t low = 0, high = map->blobs.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (blobs[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    while (low-- > 0 && blobs[low].reach > address)
        if (address - blobs[low].start < blobs[low].size &&
            (!newest || blobs[low].name > newest->name))
            newest = &blobs[low];
    return newest;
}

static bool covering(void *state, uint64_t address, struct symbol *out)
{
    struct perf_map *map = state;
    enum code_kind kind = symbols_code_kind(map->symbols, address);
    if (kind != CODE_GENERATED && kind != CODE_UNKNOWN)
        return false;
    if (!map->loaded)
        load(map);
    const struct code_blob *blob = newest_at(map, address);
    if (blob)
        *out = (struct symbol){blob->name, NULL, blob->start, blob->size, .is_function = true};
    return blob;
}

static const struct code_namer perf_map_namer = {open_namer, close_namer, covering};
REGISTER(code_namers, perf_map_namer);
