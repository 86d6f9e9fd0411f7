// Of libiberty, only cp-demangle.o and rust-demangle.o may be linked: their licences give
// unlimited permission to link them into other programs, and most of its other objects' do not.
// That is why only the callback entry points are used, and why the table below is ours.
#include "symbols/demangle.h"

#include <setjmp.h>
#include <string.h>

#include <libiberty/safe-ctype.h>

#include "base/strings.h"

// libiberty's own header would also declare an xmalloc. Options of 0 leave out the parameters.
typedef void demangle_sink(const char *piece, size_t size, void *context);
int cplus_demangle_v3_callback(const char *name, int options, demangle_sink *sink, void *context);
int rust_demangle_callback(const char *name, int options, demangle_sink *sink, void *context);

// The character classes that rust-demangle.o asks about. This keeps safe-ctype.o out of the link.
const unsigned short _sch_istable[256] = {
    ['0' ... '9'] = _sch_isdigit,
    ['A' ... 'Z'] = _sch_isupper,
    ['a' ... 'z'] = _sch_islower,
};

enum {
    LONGEST_MANGLED_NAME = 8192, // the C++ demangler's use of the stack grows with the name
    LONGEST_NAME = 1 << 18,      // back references can double it again and again
};

typedef int demangler(const char *name, int options, demangle_sink *sink, void *context);

struct sink {
    struct buffer *out;
    size_t start;
    jmp_buf too_long;
};

static void append_piece(const char *piece, size_t size, void *context)
{
    struct sink *sink = context;
    if (sink->out->size - sink->start + size > LONGEST_NAME)
        longjmp(sink->too_long, 1); // libiberty has no other way to be stopped
    buffer_append(sink->out, piece, size);
}

static bool finishes(demangler *run, const char *name, struct sink *sink)
{
    if (setjmp(sink->too_long))
        return false;
    return run(name, 0, append_piece, sink);
}

static bool is_number(const char *text)
{
    return *text && !text[strspn(text, "0123456789")];
}

static void trim_clone_suffixes(char *name)
{
    static const char *const suffixes[] = {"cold",       "isra", "part",   "constprop", "lto_priv",
                                           "localalias", "llvm", "__uniq", "abi0"};
    for (char *dot; (dot = strrchr(name, '.')) && dot != name; *dot = '\0') {
        bool known = is_number(dot + 1);
        for (size_t i = 0; i < COUNT_OF(suffixes); i++)
            known |= strcmp(dot + 1, suffixes[i]) == 0;
        if (!known)
            return;
    }
}

static void remove_abi_tags(struct buffer *out, size_t start)
{
    for (char *tag, *end; (tag = strstr(out->data + start, "[abi:")) && (end = strchr(tag, ']'));) {
        memmove(tag, end + 1, strlen(end + 1) + 1);
        buffer_truncate(out, out->size - (size_t)(end + 1 - tag));
    }
}

static bool demangle_mangled(const char *name, struct buffer *out)
{
    size_t start = out->size;
    struct sink sink = {.out = out, .start = start};
    // Rust comes first, because its legacy names are also valid C++ names.
    if (finishes(rust_demangle_callback, name, &sink))
        return true;
    buffer_truncate(out, start);
    if (finishes(cplus_demangle_v3_callback, name, &sink) && out->size > start) {
        remove_abi_tags(out, start);
        return true;
    }
    buffer_truncate(out, start);
    return false;
}

void demangle(const char *raw, struct buffer *out)
{
    SCOPED(free) char *name = xstrdup(raw);
    if (*name)
        name[1 + strcspn(name + 1, "@")] = '\0';
    trim_clone_suffixes(name);
    bool is_mangled = string_starts(name, "_Z") || string_starts(name, "_R");
    if (is_mangled && strlen(name) <= LONGEST_MANGLED_NAME && demangle_mangled(name, out))
        return;
    // glibc calls its own functions through aliases with this prefix.
    buffer_puts(out, string_starts(name, "__GI_") ? name + strlen("__GI_") : name);
}
