// A report as one HTML page that needs no other file. It is made from the command's JSON: the
// verdict is written out, and the scripts in this folder draw the rest from the embedded data.
#pragma once

#include <stdio.h>

// `json` is one document from report/json.h, and ends with a NUL.
void html_write_page(FILE *stream, const char *json);
