#include "symbols/locate.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <libdeflate.h>

#include "base/buffer.h"
#include "base/strings.h"
#include "symbols/debuginfod.h"
#include "symbols/elf_memory.h"

#define SYSTEM_DEBUG_FOLDER "/usr/lib/debug"

enum wanted {
    WANT_BINARY,
    WANT_DEBUG_FILE, // the search goes on until a file has DWARF
    WANT_ALT_FILE,
};

struct search {
    struct symbols *symbols;
    // What proves a match; the first that is present decides.
    struct build_id id;
    const uint32_t *checksum;
    const struct elf_file *same_layout;

    enum wanted wanted;
    struct elf_file *found;
    char *rejected; // the first file that did not match
};

enum place {
    ON_HOST,
    IN_TARGET,
};

static void search_deinit(struct search *search)
{
    elf_file_destroy(search->found);
    free(search->rejected);
}

static int open_on_host(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY); // a FIFO must not hang us
}

int locate_target_file(struct symbols *symbols, const char *path)
{
    struct target *target = symbols_target(symbols);
    if (target->ops->open_file)
        return target->ops->open_file(target, path);
    const char *sysroot = symbols_options(symbols)->sysroot;
    SCOPED(free) char *rooted = xasprintf("%s%s", sysroot ? sysroot : "", path);
    return open_on_host(rooted);
}

static bool have_same_layout(const struct elf_file *a, const struct elf_file *b)
{
    size_t count = a->segments.count;
    return count == b->segments.count &&
           (!count || !memcmp(a->segments.items, b->segments.items, count * sizeof(GElf_Phdr)));
}

static bool matches(const struct search *search, const struct elf_file *file)
{
    if (search->id.size && (file->build_id.size || !search->checksum))
        return build_id_equal(search->id, file->build_id);
    if (search->checksum &&
        libdeflate_crc32(0, file->bytes.data, file->bytes.size) == *search->checksum)
        return true;
    if (search->same_layout)
        return have_same_layout(search->same_layout, file);
    return search->wanted == WANT_BINARY;
}

static bool is_done(const struct search *search)
{
    return search->found &&
           (search->wanted != WANT_DEBUG_FILE || elf_file_has_dwarf(search->found));
}

static bool is_useful(const struct search *search, const struct elf_file *file)
{
    if (search->wanted == WANT_ALT_FILE)
        return true;
    if (search->wanted == WANT_DEBUG_FILE)
        return elf_file_has_dwarf(file) || (!search->found && elf_file_section(file, ".symtab"));
    // A debug file has its binary's build id, but none of its code.
    return !elf_file_section(file, ".shstrtab") || elf_file_section(file, ".text") ||
           elf_file_section(file, ".dynamic");
}

static void consider(struct search *search, int fd, const char *path)
{
    SCOPED(elf_file_destroy) struct elf_file *file = elf_file_from_fd(fd);
    if (!file || !is_useful(search, file))
        return;
    if (!matches(search, file)) {
        if (!search->rejected)
            search->rejected = xstrdup(path);
        return;
    }
    file->path = xstrdup(path);
    elf_file_destroy(search->found);
    search->found = TAKE(file);
}

PRINTF_LIKE(3, 4)
static void try_path(struct search *search, enum place place, const char *format, ...)
{
    if (is_done(search))
        return;
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    const char *path = buffer_text(&text);
    consider(search,
             place == ON_HOST ? open_on_host(path) : locate_target_file(search->symbols, path),
             path);
}

// `relative` is tried under each --symbols folder, then under each of the system's debug folders.
static void try_folders(struct search *search, const char *relative)
{
    vec_each (folder, &symbols_options(search->symbols)->folders)
        try_path(search, ON_HOST, "%s/%s", *folder, relative);
    const char *setting = getenv("HINDCAST_DEBUG_DIRS");
    SCOPED(free) char *list = xstrdup(setting ? setting : SYSTEM_DEBUG_FOLDER);
    for (char *rest = list, *folder; (folder = strsep(&rest, ":"));) {
        if (!*folder)
            continue;
        try_path(search, IN_TARGET, "%s/%s", folder, relative);
        if (search->id.size)
            try_path(search, ON_HOST, "%s/%s", folder, relative);
    }
}

static void try_build_id(struct search *search, const char *extension)
{
    if (!search->id.size)
        return;
    SCOPED(free) char *id = build_id_text(search->id);
    SCOPED(free) char *relative = xasprintf(".build-id/%.2s/%s%s", id, id + 2, extension);
    try_folders(search, relative);
}

static void try_copies(struct search *search, const struct module *module, const char *extension)
{
    vec_each (folder, &symbols_options(search->symbols)->folders) {
        try_path(search, ON_HOST, "%s/%s%s", *folder, module->name, extension);
        try_path(search, ON_HOST, "%s%s%s", *folder, module->path, extension);
    }
}

static void try_debuginfod(struct search *search, enum debuginfod_kind kind)
{
    if (is_done(search))
        return;
    const char *problem = NULL;
    consider(search, debuginfod_fetch(kind, search->id, &problem), "the file from debuginfod");
    if (problem)
        target_note(symbols_target(search->symbols), "%s", problem);
}

static struct build_id id_of(const struct module *module, const struct elf_file *file)
{
    if (module->build_id && module->build_id_size)
        return (struct build_id){module->build_id, module->build_id_size};
    return file ? file->build_id : (struct build_id){0};
}

static void note_no_binary(const struct search *search, const struct module *module)
{
    SCOPED(free) char *id = build_id_text(search->id);
    SCOPED(free)
    char *cause = search->rejected
                      ? xasprintf("%s does not match the build that was loaded and is not used",
                                  search->rejected)
                      : xasprintf("%s is missing or unreadable", module->path);
    target_note(symbols_target(search->symbols),
                "%s, so frames in %s may lack names: give the right file%s%s%s with --symbols DIR "
                "or --sysroot DIR",
                cause, module->name, *id ? " (build id " : "", id, *id ? ")" : "");
}

struct elf_file *locate_binary(struct symbols *symbols, const struct module *module)
{
    struct target *target = symbols_target(symbols);
    if (!module->path || module->path[0] == '[' || string_starts(module->path, "linux-vdso"))
        return elf_memory_image(target, module);
    SCOPED(elf_file_destroy) struct elf_file *headers = elf_memory_headers(target, module);
    DEFER(search_deinit)
    struct search search = {
        .symbols = symbols, .id = id_of(module, headers), .same_layout = headers};
    if (target->ops->open_module)
        consider(&search, target->ops->open_module(target, module), module->path);
    try_copies(&search, module, "");
    try_path(&search, IN_TARGET, "%s", module->path);
    try_build_id(&search, "");
    try_debuginfod(&search, DEBUGINFOD_EXECUTABLE);
    if (search.found)
        return TAKE(search.found);
    note_no_binary(&search, module);
    return elf_memory_image(target, module);
}

static int folder_length(const char *path)
{
    return (int)(path_basename(path) - path);
}

static void try_debuglink(struct search *search, const char *path, const char *link)
{
    vec_each (folder, &symbols_options(search->symbols)->folders)
        try_path(search, ON_HOST, "%s/%s", *folder, link);
    SCOPED(free) char *beside = xasprintf("%.*s%s", folder_length(path), path, link);
    try_path(search, IN_TARGET, "%s", beside);
    try_path(search, IN_TARGET, "%.*s.debug/%s", folder_length(path), path, link);
    try_folders(search, beside);
}

struct elf_file *locate_debug_file(struct symbols *symbols, const struct module *module,
                                   const struct elf_file *binary)
{
    uint32_t checksum;
    const char *link = binary ? dwelf_elf_gnu_debuglink(binary->elf, &checksum) : NULL;
    DEFER(search_deinit)
    struct search search = {
        .symbols = symbols,
        .id = id_of(module, binary),
        .checksum = link ? &checksum : NULL,
        .same_layout = binary,
        .wanted = WANT_DEBUG_FILE,
    };
    try_build_id(&search, ".debug");
    if (module->path) {
        try_copies(&search, module, ".debug");
        try_copies(&search, module, "");
        if (link)
            try_debuglink(&search, module->path, path_basename(link));
    }
    try_debuginfod(&search, DEBUGINFOD_DEBUG_FILE);
    if (!search.found && search.rejected && binary && binary->path)
        target_note(symbols_target(symbols),
                    "%s does not match the build of %s and is not used: give the right debug file "
                    "with --symbols DIR",
                    search.rejected, module->name);
    return TAKE(search.found);
}

struct elf_file *locate_alt_file(struct symbols *symbols, const struct elf_file *referrer,
                                 const char *name, struct build_id id)
{
    DEFER(search_deinit)
    struct search search = {.symbols = symbols, .id = id, .wanted = WANT_ALT_FILE};
    const char *from = referrer->path && name[0] != '/' ? referrer->path : "";
    try_path(&search, IN_TARGET, "%.*s%s", folder_length(from), from, name);
    try_path(&search, ON_HOST, "%.*s%s", folder_length(from), from, name);
    try_build_id(&search, ".debug");
    try_folders(&search, path_basename(name));
    const char *in_debug_tree = strstr(name, ".dwz/");
    if (in_debug_tree)
        try_folders(&search, in_debug_tree);
    try_debuginfod(&search, DEBUGINFOD_DEBUG_FILE);
    return TAKE(search.found);
}
