#include "heap/native.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/decode.h"
#include "base/file.h"
#include "base/strings.h"
#include "target/proc.h"

enum {
    LARGEST_GUARD = 64 << 10,
    MALLOC_ARENA = 64 << 20, // the size and alignment of each of glibc's heaps for threads
    MALLOC_MAPPED = 2,       // in a chunk's size
    MALLOC_PREVIOUS_IN_USE = 1,
    GO_ARENAS_SHIFT = 32,
    GO_ARENAS = 0xc0,
};

#define DOUBLE_MAPPER "/memfd:doublemapper" // .NET's compiled code and types

struct mapping {
    struct region region;
    uint64_t resident, anonymous, swapped;
    bool undumped; // as runtimes mark the address space that they reserve
    bool enclosed; // by such space, with nothing else between
};

struct layout {
    VEC(struct mapping) mappings;
    range_vec *origin;     // or NULL
    int memory;            // of a live process
    struct target *target; // or of any other
};

static bool is_closed(const struct mapping *mapping)
{
    return !(mapping->region.flags & (REGION_READ | REGION_WRITE | REGION_EXECUTE));
}

static uint64_t size_of(const struct mapping *mapping)
{
    return mapping->region.end - mapping->region.start;
}

static bool is_guard(const struct mapping *mapping)
{
    return is_closed(mapping) && !mapping->region.path && !mapping->undumped &&
           size_of(mapping) <= LARGEST_GUARD;
}

static bool starts_with_chunk(const struct layout *layout, const struct mapping *mapping)
{
    uint64_t header[2], start = mapping->region.start;
    bool read = layout->target ? target_read(layout->target, start, header, sizeof header)
                               : mapping->anonymous &&
                                     fd_pread_all(layout->memory, header, sizeof header, start);
    if (!read || header[0] || header[1] < 32 || header[1] > size_of(mapping) + MALLOC_MAPPED)
        return false;
    // A dump does not label the main heap.
    return (header[1] & 0xfff) == MALLOC_MAPPED ||
           (layout->target && (header[1] & 0xf) == MALLOC_PREVIOUS_IN_USE);
}

static enum native_kind kind_of_anonymous(const struct layout *layout,
                                          const struct mapping *mapping)
{
    const struct region *region = &mapping->region;
    const struct mapping *below = mapping > layout->mappings.items ? mapping - 1 : NULL;
    const struct mapping *above = mapping < vec_last(&layout->mappings) ? mapping + 1 : NULL;
    bool has_reserve =
        above && above->region.start == region->end && is_closed(above) && !above->region.path;
    uint64_t end = has_reserve && !is_guard(above) ? above->region.end : region->end;
    bool marked = mapping->enclosed || (has_reserve && above->undumped);
    if (region->start >> GO_ARENAS_SHIFT == GO_ARENAS || marked)
        return NATIVE_RUNTIME;
    if (region->start % MALLOC_ARENA == 0 && end % MALLOC_ARENA == 0)
        return NATIVE_MALLOC;
    if (below && below->region.end == region->start && is_guard(below))
        return NATIVE_STACKS;
    if (starts_with_chunk(layout, mapping))
        return NATIVE_MALLOC;
    return end > region->end ? NATIVE_RUNTIME : NATIVE_MAPPINGS;
}

static enum native_kind kind_of(const struct layout *layout, const struct mapping *mapping)
{
    const char *path = mapping->region.path;
    if (!path || string_starts(path, "[anon:"))
        return kind_of_anonymous(layout, mapping);
    if (string_equal(path, "[heap]"))
        return NATIVE_MALLOC;
    if (string_equal(path, "[stack]"))
        return NATIVE_STACKS;
    return string_starts(path, DOUBLE_MAPPER) || string_ends(path, ".dll") ? NATIVE_RUNTIME
                                                                           : NATIVE_MAPPINGS;
}

static const char *collector_in(const struct region *region)
{
    static const char *const runtimes[][2] = {
        {"libcoreclr.so", ".NET"}, {"libjvm.so", "Java"},     {"libnode.so*", "Node.js"},
        {"node", "Node.js"},       {"libmono*", "Mono"},      {"libruby*", "Ruby"},
        {"beam.smp", "Erlang"},    {"libgc.so*", "Boehm GC"},
    };
    if (!region->path)
        return region->start >> GO_ARENAS_SHIFT == GO_ARENAS ? "Go" : NULL;
    if (string_starts(region->path, DOUBLE_MAPPER))
        return ".NET"; // also where it is built into the program
    for (size_t i = 0; i < COUNT_OF(runtimes); i++)
        if (wildcard_match(runtimes[i][0], path_basename(region->path), false))
            return runtimes[i][1];
    return NULL;
}

static bool is_shared_memory(const struct region *region)
{
    const char *path = region->path;
    return region->flags & REGION_SHARED &&
           (!path || string_starts(path, "/dev/") || string_starts(path, "/memfd:") ||
            string_starts(path, "/SYSV"));
}

// The kernel does not always merge neighbours, so a full part of a heap may not touch its reserve.
static void mark_enclosed(const struct layout *layout)
{
    struct mapping *reserve = NULL;
    vec_each (mapping, &layout->mappings) {
        if (reserve && (mapping[-1].region.end != mapping->region.start || mapping->region.path))
            reserve = NULL;
        if (!is_closed(mapping))
            continue;
        while (reserve && mapping->undumped && ++reserve < mapping)
            reserve->enclosed = true;
        reserve = mapping->undumped ? mapping : NULL;
    }
}

// New mappings are placed just below old ones. There they look like the used part of a runtime's
// reserve, and may merge with it; but that part only ever grows upwards. Returns their bytes.
static uint64_t added_below(const struct layout *layout, const struct mapping *mapping)
{
    const struct region *region = &mapping->region;
    if (!layout->origin || region->path || mapping->enclosed ||
        region->start >> GO_ARENAS_SHIFT == GO_ARENAS)
        return 0;
    vec_each (old, layout->origin)
        if (old->end > region->start)
            return old->start > region->start && old->start <= region->end
                       ? old->start - region->start
                       : 0;
    return 0;
}

static void add_up(const struct layout *layout, struct native_sample *out)
{
    mark_enclosed(layout);
    vec_each (mapping, &layout->mappings) {
        if (is_closed(mapping))
            continue;
        enum native_kind kind = kind_of(layout, mapping);
        uint64_t used =
            mapping->swapped +
            (is_shared_memory(&mapping->region) ? mapping->resident : mapping->anonymous);
        uint64_t added = kind == NATIVE_RUNTIME ? added_below(layout, mapping) : 0;
        enum native_kind added_kind =
            added && starts_with_chunk(layout, mapping) ? NATIVE_MALLOC : NATIVE_MAPPINGS;
        out->mapped[added_kind] += added;
        out->used[added_kind] += MIN(added, used);
        out->mapped[kind] += size_of(mapping) - added;
        out->used[kind] += used - MIN(added, used);
        out->working_set += mapping->resident;
        const char *path = mapping->region.path;
        if (mapping->region.flags & REGION_EXECUTE && (!path || string_starts(path, DOUBLE_MAPPER)))
            out->compiled += mapping->resident;
        out->stacks += kind == NATIVE_STACKS;
        if (!out->collector)
            out->collector = collector_in(&mapping->region);
    }
    if (layout->origin && !layout->origin->count)
        vec_each (mapping, &layout->mappings)
            vec_push(layout->origin, (struct range){mapping->region.start, mapping->region.end});
}

static void read_size(const char *line, const char *key, uint64_t *out)
{
    if (string_starts(line, key))
        *out = strtoull(line + strlen(key), NULL, 10) * 1024;
}

// The paths point into `text`.
static void parse_smaps(char *text, struct layout *layout)
{
    for (char *line; (line = decode_next_line(&text));) {
        struct region region;
        if ((*line < 'A' || *line > 'Z') && proc_parse_region(line, &region)) {
            vec_push(&layout->mappings, (struct mapping){.region = region});
        } else if (layout->mappings.count) {
            struct mapping *mapping = vec_last(&layout->mappings);
            read_size(line, "Rss:", &mapping->resident);
            read_size(line, "Anonymous:", &mapping->anonymous);
            read_size(line, "Swap:", &mapping->swapped);
            mapping->undumped |= string_starts(line, "VmFlags:") && strstr(line, " dd");
        }
    }
}

// A main thread that has ended shows neither memory nor descriptors, so ask the next.
static int64_t find_speaker(int dir)
{
    struct proc_status status;
    DEFER(vec_deinit) u64_vec threads = {0};
    if (!proc_read_status(dir, 0, &status) || !status.is_zombie ||
        !proc_list_threads(dir, &threads) || threads.count < 2)
        return 0;
    return (int64_t)threads.items[1];
}

static void count_name(struct native_names *names, int weight, const char *name)
{
    union map_value *index = string_map_slot(&names->index, name, strlen(name));
    if (!index->number) {
        vec_push(&names->list,
                 (struct native_name){string_map_intern(&names->index, name, strlen(name)), 0});
        index->number = names->list.count;
    }
    names->list.items[index->number - 1].count += weight;
}

// A file counts for itself and for its folder, and whichever explains the growth is named.
static void count_file(struct native_names *names, int weight, const char *path)
{
    count_name(names, weight, path);
    int length = (int)(path_basename(path) - path);
    SCOPED(free) char *folder = xasprintf("files in %.*s", length - (length > 1), path);
    count_name(names, weight, folder);
}

static void count_descriptor(struct native_names *names, int weight, int folder, const char *number)
{
    char link[PATH_MAX] = "";
    if (readlinkat(folder, number, link, sizeof link - 1) <= 0)
        return;
    if (link[0] == '/')
        count_file(names, weight, link);
    else if (string_starts(link, "socket:") || string_starts(link, "pipe:"))
        count_name(names, weight, link[0] == 's' ? "sockets" : "pipes");
    else
        count_name(names, weight,
                   string_starts(link, "anon_inode:") ? strchr(link, ':') + 1 : link);
}

static uint64_t list_descriptors(int dir, int weight, struct native_names *names)
{
    SCOPED(close) int fd = proc_open_file(dir, find_speaker(dir), "fd", O_RDONLY | O_DIRECTORY);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return 0;
    fd = -1;
    uint64_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        count += entry->d_name[0] != '.';
        if (names)
            count_descriptor(names, weight, dirfd(folder), entry->d_name);
    }
    closedir(folder);
    return count;
}

bool native_sample_process(int dir, range_vec *origin, struct native_sample *out)
{
    int64_t speaker = find_speaker(dir);
    DEFER(buffer_deinit) struct buffer text = {0};
    if (!proc_read(dir, speaker, "smaps", &text) || !text.size)
        return false;
    SCOPED(close) int memory = proc_open_file(dir, speaker, "mem", O_RDONLY);
    struct layout layout = {.origin = origin, .memory = memory};
    parse_smaps(text.data, &layout);
    *out = (struct native_sample){.is_live = true, .descriptors = list_descriptors(dir, 0, NULL)};
    add_up(&layout, out);
    vec_deinit(&layout.mappings);
    // Last, so that a process that ended meanwhile does not pass for one that shrank.
    struct proc_status status;
    if (!proc_read_status(dir, speaker, &status) || status.is_zombie)
        return false;
    out->threads = status.threads;
    return true;
}

void native_sample_target(struct target *target, range_vec *origin, struct native_sample *out)
{
    struct layout layout = {.origin = origin, .target = target};
    vec_each (region, &target->regions)
        vec_push(&layout.mappings, (struct mapping){.region = *region});
    *out = (struct native_sample){.threads = target->threads.count};
    add_up(&layout, out);
    vec_deinit(&layout.mappings);
}

void native_count_descriptors(int dir, int weight, struct native_names *names)
{
    list_descriptors(dir, weight, names);
}

void native_count_mappings(int dir, int weight, struct native_names *names)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    if (!proc_read(dir, find_speaker(dir), "maps", &text) || !text.size)
        return;
    struct region region;
    for (char *rest = text.data, *line; (line = decode_next_line(&rest));)
        if (proc_parse_region(line, &region) && region.path && region.path[0] == '/')
            count_file(names, weight, region.path);
}

struct native_name native_names_most(const struct native_names *names)
{
    struct native_name most = {0};
    vec_each (name, &names->list)
        if (name->count > most.count ||
            (name->count == most.count && most.name && *name->name == '/'))
            most = *name;
    return most;
}

void native_names_deinit(struct native_names *names)
{
    string_map_deinit(&names->index);
    vec_deinit(&names->list);
}
