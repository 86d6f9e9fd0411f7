// Cuts a listing into records. A record starts at an anchor, such as a frame number or a thread's
// header, and runs to the next one. Whatever stands before the anchor on its line is a prefix
// (quote marks, a timestamp) and is taken off the record's other lines too. Those may be the rest
// of a wrapped line, or noise: the record's reader decides.
#pragma once

#include "base/buffer.h"
#include "format/listing/scan.h"

// What the last anchor was part of. Anchors too plain to trust anywhere count only in their mode.
enum mode {
    MODE_SAME,  // in a rule: any mode, or no change
    MODE_START, // no anchor so far has told the tool
    MODE_GDB,
    MODE_EU_STACK,
    MODE_SOLARIS,
    MODE_LLDB,
    MODE_JAVA,
    MODE_JAVA_FILE,
    MODE_WINDBG,
    MODE_WINDBG_COLUMNS,
    MODE_WINDBG_LOCKS,
    MODE_CLRSTACK,
    MODE_SYNCBLK,
    MODE_CLR_THREADS,
    MODE_DOTNET_STACK,
    MODE_GO,
};

struct record {
    const char *text;        // from the anchor on
    const char *const *more; // the following lines that are not blank, trimmed
    size_t more_count;
    bool starred;  // a * marks it as the debugger's current one
    bool repeated; // the next record is of the same kind
    struct buffer *joined;
};

struct reader;

struct rule {
    const char *pattern;                                        // for scan(); NULL ends a table
    void (*read)(struct reader *reader, struct record *record); // NULL for a line to pass over
    enum mode enters, only_in;
    bool unmistakable;               // counts after any prefix, even one that no other line has
    bool (*check)(const char *text); // a further condition, or NULL
};

// Calls the rules' readers on `text`, which is cut up in place. Earlier rules win.
void records_read(char *text, const struct rule *const *tables, size_t count,
                  struct reader *reader);

// Moves lines from `more` to the end of `text` while they continue it. Returns the new text.
const char *record_join(struct record *record,
                        bool (*continues)(const char *text, const char *next));
