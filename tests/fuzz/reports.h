// What the commands do with a parser's result, for the targets that share it.
#pragma once

#include "cli/evidence.h"
#include "fuzz/fuzz.h"
#include "heap/baseline.h"

// Opens the bytes as the commands open a file. A recording is left out, as it would be replayed.
bool fuzz_open(struct evidence *evidence, const uint8_t *data, size_t size);
// A core, then the program that it is of and a perf map.
bool fuzz_open_core(struct evidence *evidence, const uint8_t *data, size_t size);
void fuzz_run_commands(struct evidence *evidence, const char *lines);
void fuzz_report_why(struct evidence *evidence);
void fuzz_report_heap(const struct graph *graph);
void fuzz_report_leak(struct leak *leak, struct baseline *baseline); // judges it first
