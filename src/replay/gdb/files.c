#include "replay/gdb/files.h"

#include <elf.h>
#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/strings.h"
#include "replay/gdb/loader.h"
#include "replay/gdb/wire.h"

// The protocol has its own error numbers.
#define NO_SUCH_FILE "F-1,2"
#define BAD_HANDLE "F-1,9"
#define INVALID "F-1,16"
#define TOO_MANY_FILES "F-1,18"
#define READ_ONLY "F-1,1e"
#define UNKNOWN_ERROR "F-1,270f"

enum {
    MOST_HANDLES = 65536,
    FIRST_READ = 4096,
};

static void close_file(struct gdb_file *file)
{
    if (file->is_open)
        close_scoped(&file->fd);
    file->is_open = false;
}

void gdb_files_deinit(struct gdb_files *files)
{
    vec_each (file, &files->handles)
        close_file(file);
    vec_deinit(&files->handles);
}

// A path can stand for several files in turn: the one loaded most lately counts.
static uint64_t find_in_trace(struct timeline *timeline, const char *path)
{
    DEFER(buffer_deinit) struct buffer name = {0};
    const struct traced_mapping *loader = loader_interpreter(timeline, &name);
    if (loader && string_equal(path, name.data))
        return loader->file;
    uint64_t file = 0;
    vec_each (module, &timeline_history(timeline)->modules)
        if (string_equal(module->path, path) &&
            (!file || module->loaded <= timeline->position.sequence))
            file = module->file;
    return file;
}

// For `info proc mappings`, and for gdb to find the vDSO.
static int open_maps(struct timeline *timeline)
{
    const struct process_state *state;
    SCOPED(error_free) struct error *err = timeline_state(timeline, &state);
    if (err)
        return -1;
    DEFER(buffer_deinit) struct buffer text = {0};
    vec_each (mapping, &state->mappings)
        buffer_printf(&text,
                      "%" PRIx64 "-%" PRIx64 " %c%c%c%c %08" PRIx64 " 00:00 %" PRIu64 " %s\n",
                      mapping->start, mapping->end, mapping->flags & MAP_FLAG_READ ? 'r' : '-',
                      mapping->flags & MAP_FLAG_WRITE ? 'w' : '-',
                      mapping->flags & MAP_FLAG_EXECUTE ? 'x' : '-',
                      mapping->flags & MAP_FLAG_SHARED ? 's' : 'p', mapping->offset, mapping->file,
                      mapping->path ? mapping->path : "");
    SCOPED(close) int fd = memfd_create("hindcast-maps", MFD_CLOEXEC);
    return fd_write_all(fd, text.data, text.size) ? fcntl(fd, F_DUPFD_CLOEXEC, 3) : -1;
}

// Separate debug files are not in a trace. They are the only files of this machine that are served,
// and gdb checks that they belong to their module.
static int open_debug_file(const char *path)
{
    if (!string_ends(path, ".debug") && !string_ends(path, ".dbg") && !strstr(path, "/.debug/") &&
        !string_starts(path, "/usr/lib/debug/"))
        return -1;
    char magic[SELFMAG];
    SCOPED(close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    bool is_elf = fd_pread_all(fd, magic, SELFMAG, 0) && !memcmp(magic, ELFMAG, SELFMAG);
    return is_elf ? fcntl(fd, F_DUPFD_CLOEXEC, 3) : -1;
}

static bool open_file(struct timeline *timeline, const char *path, struct gdb_file *out)
{
    const struct trace *trace = timeline->recording.trace;
    wire_take(&path, "target:");
    *out = (struct gdb_file){.is_open = true, .id = find_in_trace(timeline, path), .fd = -1};
    if (out->id) {
        out->size = out->id < trace->files.count ? trace->files.items[out->id].size : 0;
        return true;
    }
    out->fd =
        wildcard_match("/proc/*/maps", path, false) ? open_maps(timeline) : open_debug_file(path);
    struct stat status;
    if (out->fd >= 0 && !fstat(out->fd, &status))
        out->size = (uint64_t)status.st_size;
    return out->fd >= 0;
}

static void answer_open(struct gdb_files *files, struct timeline *timeline, const char *request,
                        struct buffer *reply)
{
    DEFER(buffer_deinit) struct buffer path = {0};
    uint64_t flags, mode;
    size_t handle = 0;
    struct gdb_file file;
    while (handle < files->handles.count && files->handles.items[handle].is_open)
        handle++;
    wire_take_hex(&request, &path);
    if (!wire_take(&request, ",") || !wire_take_pair(&request, &flags, &mode)) {
        buffer_puts(reply, INVALID);
    } else if (flags) {
        buffer_puts(reply, READ_ONLY);
    } else if (handle == MOST_HANDLES) {
        buffer_puts(reply, TOO_MANY_FILES);
    } else if (!open_file(timeline, buffer_text(&path), &file)) {
        buffer_puts(reply, NO_SUCH_FILE);
    } else {
        if (handle == files->handles.count)
            vec_push(&files->handles, file);
        files->handles.items[handle] = file;
        buffer_printf(reply, "F%zx", handle);
    }
}

// gdb asks for a whole packet when it wants a few bytes, so answers start short and grow.
static void answer_read(struct gdb_file *file, struct timeline *timeline, const char *request,
                        struct buffer *reply)
{
    struct file_store *store = &timeline->recording.files;
    uint64_t size, offset, stored;
    if (!wire_take(&request, ",") || !wire_take_pair(&request, &size, &offset)) {
        buffer_puts(reply, INVALID);
        return;
    }
    if (offset != file->run_end)
        file->run_start = offset;
    size = MIN(size, MIN(FIRST_READ + offset - file->run_start, WIRE_PACKET_SIZE / 2));
    size = offset < file->size ? MIN(size, file->size - offset) : 0;
    file->run_end = offset + size;
    uint64_t place = size ? offset : 0;
    SCOPED(error_free)
    struct error *err =
        file->id && size ? file_store_load(store, file->id, offset, size, &place, &stored) : NULL;
    buffer_printf(reply, "F%" PRIx64 ";", size);
    if (err ||
        !fd_pread_all(file->id ? store->fd : file->fd, buffer_extend(reply, size), size, place)) {
        buffer_truncate(reply, 0);
        buffer_puts(reply, UNKNOWN_ERROR);
    }
}

static void answer_status(const struct gdb_file *file, struct buffer *reply)
{
    struct __attribute__((packed)) {
        uint32_t device, inode, mode, links, user, group, special_device;
        uint64_t size, block_size, blocks;
        uint32_t times[3];
    } status = {.inode = htobe32((uint32_t)file->id),
                .mode = htobe32(S_IFREG | S_IRUSR),
                .links = htobe32(1),
                .size = htobe64(file->size)};
    buffer_printf(reply, "F%zx;", sizeof status);
    buffer_append(reply, &status, sizeof status);
}

void gdb_files_answer(struct gdb_files *files, struct timeline *timeline, const char *request,
                      struct buffer *reply)
{
    bool reads = wire_take(&request, "pread:"), closes = !reads && wire_take(&request, "close:");
    uint64_t handle;
    if (reads || closes || wire_take(&request, "fstat:")) {
        if (!wire_take_number(&request, &handle) || handle >= files->handles.count ||
            !files->handles.items[handle].is_open) {
            buffer_puts(reply, BAD_HANDLE);
        } else if (reads) {
            answer_read(&files->handles.items[handle], timeline, request, reply);
        } else if (closes) {
            close_file(&files->handles.items[handle]);
            buffer_puts(reply, "F0");
        } else {
            answer_status(&files->handles.items[handle], reply);
        }
    } else if (wire_take(&request, "open:")) {
        answer_open(files, timeline, request, reply);
    } else if (wire_take(&request, "setfs:")) {
        buffer_puts(reply, "F0");
    } else if (wire_take(&request, "unlink:")) {
        buffer_puts(reply, READ_ONLY);
    }
}
