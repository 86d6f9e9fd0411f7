// .NET's portable PDB: which source line each stretch of a method's IL comes from.
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

enum {
    PORTABLE_PDB_GUID_SIZE = 16
};

// It points into the file's bytes.
struct portable_pdb {
    const uint8_t *guid; // which its assembly holds too
    struct cursor blobs, documents, methods;
    size_t blob_width, guid_width, document_width; // of an index, in bytes
};

// False if it is another kind of file, or damaged.
bool portable_pdb_open(const void *data, size_t size, struct portable_pdb *out);
// Returns the line and appends the source file's path; or returns 0.
uint32_t portable_pdb_line(const struct portable_pdb *pdb, uint32_t method_token,
                           uint32_t il_offset, struct buffer *path);
