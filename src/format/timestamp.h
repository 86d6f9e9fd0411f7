// A date and time in any common spelling.
#pragma once

#include "base/common.h"

// How to read "01/02/03". A four-digit year or a month's name overrides what it must.
enum date_order {
    DATE_MONTH_FIRST,
    DATE_DAY_FIRST,
    DATE_YEAR_FIRST,
    DATE_ORDER_COUNT,
};

// Gives Unix time, taking a time without a zone as UTC and one without a date as on the first day.
// A bare number is a spreadsheet's day number, or Unix time in seconds or milliseconds.
bool timestamp_parse(const char *text, enum date_order order, double *seconds);
