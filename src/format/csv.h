// The cells and numbers of separated values, as tools and spreadsheets of any culture write them.
#pragma once

#include "base/vec.h"

// Cuts a line of decoded text into `cells`, in place, without their quotes and outer spaces.
void csv_split(char *line, char separator, string_vec *cells);
// Whether the cell says that there is no value: "", "NaN", "-", "#N/A"...
bool csv_is_blank(const char *cell);
// The decimal mark that the cell proves its file to use, or 0: "1,234" proves nothing.
char csv_decimal_mark(const char *cell);
// The other mark, spaces and apostrophes may group digits.
bool csv_number(const char *cell, char decimal_mark, double *out);
