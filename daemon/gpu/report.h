/* What a scenario found. The run owns results and tables, and none of them is ever NULL. Once the
 * run has failed nothing more is recorded, so no figure comes from work that was not done. */
#pragma once

#include "daemon/gpu/verify.h"
#include "proto/verdict.h"

struct result;
struct table;

/* The result for all of the run's GPUs. Its verdict is the worst of its checks, and its reason and
 * message are those of the first such check. With no check it is waived. */
struct result *report_result(struct run *run);
/* A further result, for one GPU (second is NULL) or a pair. */
struct result *report_result_for(struct run *run, const struct device *first,
                                 const struct device *second);
/* A failure of the run reaches every result but those that were declared done before it. A lack
 * of room waives only this result and the run goes on. Returns whether this one was measured. */
bool report_done(struct result *result);

/* A value that is not finite is left out. */
void report_metric(struct result *result, const char *name, double value);
/* Adds a sentence to what the figures mean. It is dropped if the result fails. */
void report_summary(struct result *result, const char *format, ...) PRINTF_LIKE(2);
/* What the run chose for a parameter that was left out: one number, or a list of several. */
void report_chosen(struct result *result, const char *parameter, const int64_t *values,
                   size_t count);

/* `reason` is ignored for a pass. */
void report_check(struct result *result, const char *name, enum verdict verdict, enum reason reason,
                  const char *format, ...) PRINTF_LIKE(5);
/* A check that fails with `reason` if there are mismatches, and lists them. The text says what was
 * verified, such as "copies from GPU 0 to GPU 1". Returns whether it passed. */
bool report_verified(struct result *result, const char *name, const struct mismatches *found,
                     enum reason reason, const char *format, ...) PRINTF_LIKE(5);

struct column {
    const char *name; /* ends in its unit */
    const char *title;
    const char *unit; /* "ms", "bytes", "gb_s", "percent", "x" or NULL */
};

/* How a client should draw a table. The members name columns. */
struct chart {
    const char *kind;               /* NULL for none */
    const char *label, *value;      /* "bars" */
    const char *lane, *start, *end; /* "timeline" */
    const char *x, *y[4];           /* "plot", with an optional label */
    bool log_x, log_y;
    const char *row, *column; /* "matrix", with value */
};

enum {
    TABLE_MOST_COLUMNS = 12
};

struct table_spec {
    const char *name;
    const char *title;
    struct column columns[TABLE_MOST_COLUMNS];
    struct chart chart;
};

struct cell {
    enum {
        CELL_KIND_NONE,
        CELL_KIND_TEXT,
        CELL_KIND_NUMBER,
        CELL_KIND_BOOLEAN,
    } kind;
    const char *text;
    double number;
};

#define CELL_NONE ((struct cell){CELL_KIND_NONE})
#define CELL_TEXT(value) ((struct cell){CELL_KIND_TEXT, .text = (value)})
#define CELL_NUMBER(value) ((struct cell){CELL_KIND_NUMBER, .number = (double)(value)})
#define CELL_BOOLEAN(value) ((struct cell){CELL_KIND_BOOLEAN, .number = (value)})

/* The spec is copied; its columns' names must outlive it. The table and each row go to the client
 * at once. */
struct table *report_table(struct result *result, const struct table_spec *spec);
/* A cell for each column, in order; those left off the end are null. */
#define REPORT_ROW(table, ...) \
    report_row(table, (const struct cell[TABLE_MOST_COLUMNS]){__VA_ARGS__})
void report_row(struct table *table, const struct cell *cells);
