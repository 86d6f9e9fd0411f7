// The few of the kernel's types that a BPF object reads. libbpf searches all types again for each
// structure that it relocates, which is a fifth of the start-up time unless it is given just these.
#pragma once

#include "base/error.h"

struct btf;

// Writes, as raw BTF, the structures and fields of `kernel` that have a namesake in `object`.
struct error *type_excerpt_write(const struct btf *kernel, const struct btf *object, int fd);
