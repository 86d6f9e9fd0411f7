#include "heap/trend.h"

#include <math.h>

enum {
    MOST_POINTS = 12, // a longer series is judged by its floors
    FINE_FLOORS = 9,
    COARSE_FLOORS = 4,
    DETAILED = 5, // points from which single intervals mean little
};

// Shares of the whole growth.
static const double tolerated_fall = 0.2, negligible = 0.03;

struct run {
    const struct point *points;
    size_t count;
    double growth, span;
};

static double deepest_fall(const struct run *run)
{
    double peak = -INFINITY, fall = 0;
    for (size_t i = 0; i < run->count; i++) {
        peak = fmax(peak, run->points[i].value);
        fall = fmax(fall, peak - run->points[i].value);
    }
    return fall;
}

static double value_at(const struct run *run, double share)
{
    const struct point *points = run->points;
    double time = points[0].time + share * run->span;
    size_t i = 1;
    while (i + 1 < run->count && points[i].time < time)
        i++;
    double part = (time - points[i - 1].time) / fmax(points[i].time - points[i - 1].time, 1e-9);
    return points[i - 1].value + part * (points[i].value - points[i - 1].value);
}

static void find_floors(const struct point *points, size_t count, struct point *floors,
                        size_t parts)
{
    for (size_t part = 0; part < parts; part++) {
        size_t first = count * part / parts, end = count * (part + 1) / parts;
        floors[part] = points[first];
        for (size_t i = first; i < end; i++)
            floors[part].value = fmin(floors[part].value, points[i].value);
    }
}

static bool floor_rises(const struct run *run)
{
    struct point floors[3];
    find_floors(run->points, run->count, floors, 3);
    double step = run->growth / 5;
    return floors[1].value > floors[0].value + step && floors[2].value > floors[1].value + step;
}

// The intervals in which nothing was gained.
struct pauses {
    size_t rises, at_end;
    double longest_between, since_last_rise;
};

static struct pauses find_pauses(const struct run *run)
{
    struct pauses pauses = {0};
    for (size_t i = 1; i < run->count; i++) {
        double time = run->points[i].time - run->points[i - 1].time;
        double gain = run->points[i].value - run->points[i - 1].value;
        if (gain <= run->growth * fmin(negligible, 0.2 * time / run->span)) {
            pauses.at_end++;
            pauses.since_last_rise += time;
            continue;
        }
        if (pauses.rises++)
            pauses.longest_between = fmax(pauses.longest_between, pauses.since_last_rise);
        pauses.at_end = 0;
        pauses.since_last_rise = 0;
    }
    return pauses;
}

static enum trend_shape shape_of_rise(const struct run *run, const struct pauses *pauses)
{
    // What grows in bursts, or by doubling, has not stopped until it has missed its turn.
    bool overdue = pauses->since_last_rise > 2 * pauses->longest_between;
    if (overdue)
        return pauses->at_end > 1 || pauses->since_last_rise > 0.3 * run->span ? TREND_LEVELLED
                                                                               : TREND_UNCLEAR;
    double early = value_at(run, 1.0 / 3) - value_at(run, 0);
    double middle = value_at(run, 2.0 / 3) - value_at(run, 1.0 / 3);
    double late = value_at(run, 1) - value_at(run, 2.0 / 3);
    bool detailed = run->count >= DETAILED;
    if (detailed && pauses->rises == 1)
        return TREND_WAVERING; // the last sample caught some work in flight
    if (late < 0.1 * early && middle < (pauses->at_end ? 0.15 : 0.6) * early)
        return TREND_LEVELLED;
    if (fmin(early, fmin(middle, late)) < 2 * negligible * run->growth ||
        pauses->rises < (detailed ? 3 : 2))
        return TREND_UNCLEAR;
    bool slowing = detailed && middle < 0.85 * early && late < 0.8 * middle;
    bool keeps_pace = late >= 0.4 * fmax(early, middle) || (detailed && late >= 0.8 * middle);
    return keeps_pace && !slowing ? TREND_GROWING : TREND_UNCLEAR;
}

static struct trend trend_of_few(const struct point *points, size_t count, double least)
{
    if (count < 2)
        return (struct trend){0};
    const struct point *last = &points[count - 1];
    struct run run = {points, count, last->value - points->value, last->time - points->time};
    struct trend trend = {.growth = run.growth};
    double fall = deepest_fall(&run);
    if (run.growth < least || run.growth <= 0 || run.span <= 0) {
        trend.shape = fall >= least && fall > -2 * run.growth ? TREND_WAVERING : TREND_FLAT;
    } else if (fall > tolerated_fall * run.growth) {
        trend.shape = fall < run.growth && floor_rises(&run) ? TREND_UNCLEAR : TREND_WAVERING;
    } else {
        struct pauses pauses = find_pauses(&run);
        trend.rises = pauses.rises;
        trend.shape = shape_of_rise(&run, &pauses);
    }
    return trend;
}

struct trend trend_of(const struct point *points, size_t count, double least)
{
    if (count <= MOST_POINTS)
        return trend_of_few(points, count, least);
    struct point floors[FINE_FLOORS];
    find_floors(points, count, floors, FINE_FLOORS);
    struct trend fine = trend_of_few(floors, FINE_FLOORS, least);
    if (fine.shape != TREND_WAVERING && (fine.shape != TREND_UNCLEAR || fine.rises))
        return fine;
    // The teeth of a saw may be longer than those parts.
    find_floors(points, count, floors, COARSE_FLOORS);
    struct trend coarse = trend_of_few(floors, COARSE_FLOORS, least);
    return coarse.shape == TREND_GROWING && coarse.rises == COARSE_FLOORS - 1 ? coarse : fine;
}

static int compare_paces(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

double trend_steady_growth(const struct point *points, size_t count)
{
    if (count < DETAILED)
        return 0;
    DEFER(vec_deinit) VEC(double) paces = {0};
    for (size_t i = 1; i < count; i++)
        vec_push(&paces, (points[i].value - points[i - 1].value) /
                             fmax(points[i].time - points[i - 1].time, 1e-9));
    vec_sort(&paces, compare_paces);
    return paces.items[(paces.count - 1) / 3] * (points[count - 1].time - points->time);
}

const char *trend_shape_name(enum trend_shape shape)
{
    static const char *const names[] = {"flat", "wavering", "levelled", "unclear", "growing"};
    return names[shape];
}
