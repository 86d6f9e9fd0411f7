#include "target/open.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/decode.h"
#include "base/strings.h"
#include "format/zstd_file.h"

bool target_names_process(const char *name, int64_t *pid)
{
    uint64_t number;
    if (name[strspn(name, "0123456789")] || !string_to_u64(name, &number) || !number ||
        number > INT32_MAX)
        return false;
    bool exists = kill((pid_t)number, 0) == 0 || errno != ESRCH;
    if (!exists && access(name, F_OK) == 0)
        return false;
    *pid = (int64_t)number;
    return true;
}

// What people pack or save evidence in. NULL for any other file.
static struct error *name_wrapping(const struct mapped_file *file)
{
#define MAGIC(bytes) bytes, sizeof(bytes) - 1
    static const struct {
        const char *magic;
        size_t size;
        const char *what, *remedy;
    } kinds[] = {
        {MAGIC("\x1f\x8b"), "compressed with gzip", "unpack it, or pipe it in with `zcat`"},
        {MAGIC("\xfd"
               "7zXZ"),
         "compressed with xz", "unpack it, or pipe it in with `xzcat`"},
        {MAGIC("BZh"), "compressed with bzip2", "unpack it, or pipe it in with `bzcat`"},
        {MAGIC("\x04\x22\x4d\x18"), "compressed with LZ4",
         "unpack it, or pipe it in with `lz4cat`"},
        {MAGIC("7z\xbc\xaf"), "a 7-Zip archive", "unpack it"},
        {MAGIC("PK\3\4"), "a zip archive, or an Office document",
         "unpack it, or save the document as plain text or CSV"},
        {MAGIC("\xd0\xcf\x11\xe0"), "an Office document", "save it as plain text or CSV"},
        {MAGIC("{\\rtf"), "rich text (RTF)", "save it as plain text"},
        {MAGIC("%PDF-"), "a PDF document", "copy its text into a plain file"},
        {MAGIC("\xff\xfe\0\0"), "text in UTF-32", "save it as UTF-8"},
    };
#undef MAGIC
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (file->size >= kinds[i].size && !memcmp(file->data, kinds[i].magic, kinds[i].size))
            return error_remedy(error_new("is %s", kinds[i].what), "%s", kinds[i].remedy);
    return NULL;
}

// A RAM image may begin with anything, so a large file is looked at in a second place too.
static struct error *check_text(const struct mapped_file *file)
{
    if (!decode_is_text(file->data, file->size))
        return NULL;
    if (file->size <= DECODE_LARGEST)
        return name_wrapping(file);
    size_t half = DECODE_LARGEST / 2;
    return decode_is_text(file->data + half, half) ? decode_too_large() : NULL;
}

static struct error *unknown_kind(const struct mapped_file *file)
{
    TRY(name_wrapping(file));
    DEFER(buffer_deinit) struct buffer kinds = {0};
    registry_each (opener, target_openers)
        if (opener->what)
            buffer_printf(&kinds, ", %s", opener->what);
    return error_remedy(error_new("not a kind of file that Hindcast reads"),
                        "give one of: a process id%s", buffer_text(&kinds));
}

static struct error *ask_openers(struct target_source *source, const struct target_options *options,
                                 struct target **out)
{
    for (enum opener_rank rank = 0; rank < OPENER_RANKS; rank++) {
        if (rank == OPENER_TEXT && source->file.size > DECODE_LARGEST)
            continue;
        registry_each (opener, target_openers) {
            if (opener->rank != rank || !opener->what != !source->path ||
                (source->suffix && !opener->takes_suffix))
                continue;
            TRY(opener->open(source, options, out));
            if (*out)
                return NULL;
        }
    }
    if (source->suffix)
        return error_remedy(error_new("this kind of file takes no @%s", source->suffix),
                            "leave it out; only a recording has positions");
    return unknown_kind(&source->file);
}

static struct error *open_file(struct target_source *source, const struct target_options *options,
                               struct target **out)
{
    bool damaged = false;
    if (zstd_file_recognise(&source->file))
        TRY(zstd_file_expand(&source->file, &damaged));
    if (!source->file.size)
        return error_remedy(error_new("is empty"), "check the command that produced it");
    TRY(check_text(&source->file));
    TRY(ask_openers(source, options, out));
    if (damaged)
        target_note(*out, "the compressed file is cut short or damaged; its first part was used");
    return NULL;
}

struct error *target_open(const char *name, const struct target_options *options,
                          struct target **out)
{
    struct target_source source = {0};
    *out = NULL;
    if (target_names_process(name, &source.pid))
        return ask_openers(&source, options, out);

    SCOPED(free) char *path = xstrdup(name);
    char *at = strrchr(path, '@');
    if (at && access(path, F_OK) != 0) {
        *at = '\0';
        source.suffix = at + 1;
    }
    source.path = path;
    TRY(error_remedy(mapped_file_open(path, &source.file),
                     "give a process id, a file that you can read, or - for standard input"));
    struct error *err = open_file(&source, options, out);
    mapped_file_close(&source.file);
    return error_wrap(err, "%s", strcmp(path, "-") ? path : "standard input");
}
