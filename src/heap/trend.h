// The shape of a quantity over time: the one test that every verdict about growth rests on.
#pragma once

#include "base/vec.h"

struct point {
    double time, value;
};

typedef VEC(struct point) point_vec;

enum trend_shape {
    TREND_FLAT,     // it gained less than the least that matters, or fell
    TREND_WAVERING, // it goes up and down
    TREND_LEVELLED, // it rose, and has stopped
    TREND_UNCLEAR,  // it rose, but late, ever more slowly, or in a few jumps
    TREND_GROWING,  // it rose throughout, kept what it gained, and has not slowed
};

struct trend {
    enum trend_shape shape;
    double growth; // from the first point to the last; of a long series, from floor to floor
    size_t rises;  // intervals in which it gained
};

// Times must ascend.
struct trend trend_of(const struct point *points, size_t count, double least);
// The growth at the pace that two intervals in three keep, which leaves out the jumps.
double trend_steady_growth(const struct point *points, size_t count);
const char *trend_shape_name(enum trend_shape shape);
