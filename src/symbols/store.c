#include "symbols/store.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cursor.h"
#include "symbols/http.h"
#include "target/elf_image.h"

void store_debug_key(const struct module *module, char key[STORE_KEY_SIZE])
{
    uint8_t id[20] = {0};
    if (module->build_id)
        memcpy(id, module->build_id,
               MIN(module->build_id_size, module->format == MODULE_ELF ? 16 : sizeof id));
    struct cursor c = cursor_over(id, sizeof id);
    uint32_t first = cursor_le32(&c), second = cursor_le16(&c), third = cursor_le16(&c);
    uint64_t rest = __builtin_bswap64(cursor_le64(&c));
    snprintf(key, STORE_KEY_SIZE, "%08" PRIX32 "%04" PRIX32 "%04" PRIX32 "%016" PRIX64 "%" PRIX32,
             first, second, third, rest, cursor_le32(&c));
}

// Names come from the evidence, and must not lead out of a folder.
static bool is_plain_name(const char *name)
{
    return *name && *name != '.' && !strpbrk(name, "/\\");
}

// Appends the folder's entry of that name. Windows ignores case, so stores and dumps differ in it.
static bool descend(struct buffer *path, const char *name)
{
    size_t length = path->size;
    buffer_printf(path, "/%s", name);
    if (access(path->data, F_OK) == 0)
        return true;
    buffer_truncate(path, length);
    DIR *folder = opendir(path->data);
    if (!folder)
        return false;
    for (const struct dirent *entry; path->size == length && (entry = readdir(folder));)
        if (strcasecmp(entry->d_name, name) == 0)
            buffer_printf(path, "/%s", entry->d_name);
    closedir(folder);
    return path->size > length;
}

// Takes over `fd`.
static struct error *adopt_checked(const struct store_request *request, int fd,
                                   struct mapped_file *out)
{
    TRY(mapped_file_adopt(fd, out));
    struct error *err = request->check(out, request->context);
    if (err) {
        mapped_file_close(out);
        *out = (struct mapped_file){0};
    }
    return err;
}

// The first file that is refused is described in `refusal`.
static bool try_path(const struct store_request *request, const char *path, struct mapped_file *out,
                     struct buffer *refusal)
{
    int fd = file_open_in_root(AT_FDCWD, path);
    SCOPED(error_free) struct error *err = fd < 0 ? NULL : adopt_checked(request, fd, out);
    if (err && !refusal->size)
        buffer_printf(refusal, "%s is not used: it %s", path, err->message);
    return fd >= 0 && !err;
}

static bool try_folder(const struct store_request *request, const char *root,
                       struct mapped_file *out, struct buffer *refusal)
{
    const char tier[] = {request->folder[0], request->folder[1], '\0'};
    const char *const layouts[][5] = {
        {request->folder, request->key, request->file},
        {tier, request->folder, request->key, request->file}, // a store with index2.txt
        {request->file},
    };
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        DEFER(buffer_deinit) struct buffer path = {0};
        buffer_puts(&path, root);
        const char *const *part = layouts[i];
        while (*part && descend(&path, *part))
            part++;
        if (!*part && try_path(request, path.data, out, refusal))
            return true;
    }
    return false;
}

bool store_find(struct symbols *symbols, const struct store_request *request,
                struct mapped_file *out)
{
    if (!is_plain_name(request->folder) || !is_plain_name(request->file))
        return false;
    DEFER(buffer_deinit) struct buffer refusal = {0};
    vec_each (folder, &symbols_options(symbols)->folders)
        if (try_folder(request, *folder, out, &refusal))
            return true;
    if (refusal.size)
        target_note(symbols_target(symbols), "%s", refusal.data);
    return false;
}

static char *cache_path(const struct store_request *request)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool has_cache = cache && *cache;
    if (!has_cache && !home)
        return NULL;
    return xasprintf("%s%s/hindcast/symbols/%s/%s/%s", has_cache ? cache : home,
                     has_cache ? "" : "/.cache", request->folder, request->key, request->file);
}

static struct error *keep(char *path, const struct mapped_file *file)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700); // a failure shows when the file is created
    }
    DEFER(new_file_close) struct new_file copy = {0};
    TRY(new_file_create(path, true, &copy));
    if (!fd_write_all(copy.fd, file->data, file->size))
        return error_errno("%s", path);
    return new_file_commit(&copy);
}

static void append_url_part(struct buffer *url, const char *part)
{
    if (url->data[url->size - 1] != '/')
        buffer_putc(url, '/');
    for (const unsigned char *c = (const unsigned char *)part; *c; c++)
        buffer_printf(url, isalnum(*c) || strchr("-._", *c) ? "%c" : "%%%02X", *c);
}

static struct error *download(const char *server, const struct store_request *request,
                              struct mapped_file *out)
{
    DEFER(buffer_deinit) struct buffer url = {0};
    buffer_puts(&url, server);
    append_url_part(&url, request->folder);
    append_url_part(&url, request->key);
    append_url_part(&url, request->file);
    int fd;
    TRY(http_get(url.data, &fd));
    SCOPED(error_free) struct error *err = fd < 0 ? NULL : adopt_checked(request, fd, out);
    return err ? error_new("its %s is not used: it %s", request->file, err->message) : NULL;
}

bool store_download(struct symbols *symbols, const struct store_request *request,
                    struct mapped_file *out)
{
    const char *server = symbols_options(symbols)->server;
    if (!server || !*server || !is_plain_name(request->folder) || !is_plain_name(request->file))
        return false;
    SCOPED(free) char *cached = cache_path(request);
    DEFER(buffer_deinit) struct buffer refusal = {0};
    if (cached && try_path(request, cached, out, &refusal))
        return true;
    SCOPED(error_free) struct error *err = download(server, request, out);
    if (!err && out->data && cached)
        err = error_wrap(keep(cached, out), "downloads cannot be kept");
    if (err)
        target_note(symbols_target(symbols), "symbol server: %s%s%s", err->message,
                    err->remedy ? "; " : "", err->remedy ? err->remedy : "");
    return out->data != NULL;
}
