/* A run from the inside, for the files in this folder. Scenarios use run.h. */
#pragma once

#include "daemon/gpu/verify.h"

#include <stdarg.h>
#include <stdio.h>

/* In a function like printf, declares `text` and formats the arguments into it. */
#define FORMAT_MESSAGE(text, format) \
    char text[1024]; \
    va_list text##_arguments; \
    va_start(text##_arguments, format); \
    vsnprintf(text, sizeof(text), format, text##_arguments); \
    va_end(text##_arguments)

struct holding;
struct result;

struct run {
    struct devices *devices;
    const struct device *device;
    struct error error; /* REASON_NONE while all is well */
    bool retires_worker;

    struct holding *holdings;
    size_t holding_count;

    /* Pinned. NULL only if the run failed at its start. */
    struct mailbox {
        volatile uint32_t gate; /* closed gates wait for its next value */
        struct findings findings;
    } * mailbox;
    bool gate_is_closed;

    struct result *results; /* the latest first */
    struct result *main_result;
};

/* Starts a run on the first of the devices. Check run_ok() afterwards. */
void run_begin(struct run *run, struct devices *devices);
/* Waits for the GPUs, gives back all that the run took and leaves the results. */
void run_end(struct run *run);
/* Sends an event, which it takes over, to the client. */
void run_emit(json_object *event);

/* Turns the run's failure, if any, into a verdict, and frees the results. The caller owns the
 * array. */
json_object *report_finish(struct run *run);
