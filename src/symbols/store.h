// Finds PDB, PE and .sym files in flat folders, in symbol stores and on a symbol server.
#pragma once

#include "base/file.h"
#include "symbols/symbols.h"

enum {
    STORE_KEY_SIZE = 48,
};

// A store keeps the file as FOLDER/KEY/FILE.
struct store_request {
    const char *folder, *key, *file;
    // NULL if it is the file wanted; else what is wrong, in words that follow its path.
    struct error *(*check)(const struct mapped_file *file, void *context);
    void *context;
};

// The key of a GUID and age, or of an ELF build id as Breakpad shortens it.
void store_debug_key(const struct module *module, char key[STORE_KEY_SIZE]);

// Looks in the --symbols folders. If a file was refused and none accepted, the target gets a note.
bool store_find(struct symbols *symbols, const struct store_request *request,
                struct mapped_file *out);
// Looks among earlier downloads and then asks the symbol server, if one was given.
bool store_download(struct symbols *symbols, const struct store_request *request,
                    struct mapped_file *out);
