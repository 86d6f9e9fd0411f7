// Downloads through libcurl, which is loaded on first use.
#pragma once

#include "base/error.h"

// Sets `fd` to an unnamed file with the content, or to -1 if the server has no such file.
// Once a server could not be reached, later calls fail at once in the same words.
struct error *http_get(const char *url, int *fd);
