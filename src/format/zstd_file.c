#include "format/zstd_file.h"

#include <stdlib.h>
#include <unistd.h>
#include <zstd.h>

#include "base/cursor.h"
#include "format/sparse.h"

enum {
    CHUNK = 1 << 20
};

DEFINE_SCOPED(ZSTD_freeDCtx, ZSTD_DCtx *)

bool zstd_file_recognise(const struct mapped_file *file)
{
    struct cursor c = cursor_over(file->data, file->size);
    uint32_t magic = cursor_le32(&c);
    return magic == ZSTD_MAGICNUMBER ||
           (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

static struct error *no_room(void)
{
    return error_remedy(error_errno("cannot keep a decompressed copy"),
                        "set TMPDIR to a folder with room");
}

// Reads rather than maps the input, which would count as our memory.
static struct error *expand(const struct mapped_file *file, int to, bool *damaged)
{
    SCOPED(ZSTD_freeDCtx) ZSTD_DCtx *context = ZSTD_createDCtx();
    ASSERT(context);
    ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, 31); // as far as `zstd --long` goes
    SCOPED(free) char *packed = xmalloc(CHUNK);
    SCOPED(free) char *plain = xmalloc(CHUNK);
    struct sparse_writer writer = sparse_writer_on(to);
    size_t status = 0;
    for (size_t offset = 0; offset < file->size && !ZSTD_isError(status); offset += CHUNK) {
        ZSTD_inBuffer in = {packed, MIN(file->size - offset, (size_t)CHUNK), 0};
        if (!fd_pread_all(file->fd, packed, in.size, offset))
            return error_errno("cannot read");
        for (bool more = true; more;) {
            ZSTD_outBuffer out = {plain, ZSTD_DStreamOutSize(), 0};
            status = ZSTD_decompressStream(context, &out, &in);
            if (!sparse_write(&writer, plain, out.pos))
                return no_room();
            more = !ZSTD_isError(status) && (in.pos < in.size || (status && out.pos == out.size));
        }
    }
    *damaged = status != 0;
    if (*damaged && !writer.size)
        return error_remedy(error_new("cannot decompress: %s", ZSTD_isError(status)
                                                                   ? ZSTD_getErrorName(status)
                                                                   : "it is cut short"),
                            "copy the file again");
    return sparse_finish(&writer) ? NULL : no_room();
}

struct error *zstd_file_expand(struct mapped_file *file, bool *damaged)
{
    int fd;
    TRY(scratch_file_create(&fd));
    struct error *err = expand(file, fd, damaged);
    if (err) {
        close(fd);
        return err;
    }
    mapped_file_close(file);
    return mapped_file_adopt(fd, file);
}
