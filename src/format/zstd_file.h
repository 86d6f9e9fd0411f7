// Files compressed with zstd, as systemd keeps its cores.
#pragma once

#include "base/file.h"

bool zstd_file_recognise(const struct mapped_file *file);

// Replaces `file` with its content, kept in a sparse scratch file. A stream that is cut short or
// damaged gives as much as came before, and sets `damaged`.
struct error *zstd_file_expand(struct mapped_file *file, bool *damaged);
