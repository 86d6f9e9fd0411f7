// The code that traced processes have mapped, kept so that their addresses still have names after
// they exit. Processes with the same mappings, such as forked workers, share an image.
#pragma once

#include "unwind/unwind.h"

#ifdef __aarch64__
#define HOST_CPU CPU_AARCH64
#else
#define HOST_CPU CPU_X86_64
#endif

struct image;

struct images *images_create(const struct symbol_options *options); // which must outlive it
void images_destroy(struct images *images);

// The process's latest image, read now if there is none. NULL if it could not be read.
struct image *images_of(struct images *images, uint32_t pid);
// Reads the mappings again, unless that was done within `max_age_ns`. Earlier images stay valid.
struct image *images_refresh(struct images *images, uint32_t pid, uint64_t max_age_ns);
// The name that the process had when last read, or NULL.
const char *images_process_name(struct images *images, uint32_t pid);
// Appends what was missing for names, such as a file. The strings last as long as `images`.
void images_add_notes(struct images *images, string_vec *notes);

// Only a few images keep their symbols loaded. So these, and the strings that they give, last only
// until another image is used.
struct symbols *image_symbols(struct image *image);

struct stack_copy {
    struct registers registers;
    const uint8_t *bytes; // from the stack pointer up
    size_t size;
};

size_t image_unwind(struct image *image, const struct stack_copy *copy, struct machine_frame *out,
                    size_t limit);

const struct module *image_module_at(const struct image *image, uint64_t address);
bool image_has_code_at(const struct image *image, uint64_t address);
// False if the process no longer maps the same file there, or if that cannot be told.
bool image_is_current_at(const struct image *image, uint32_t pid, uint64_t address);
