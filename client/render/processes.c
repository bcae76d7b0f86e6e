#include "client/render/processes.h"

#include "client/render/figure.h"
#include "client/render/table.h"

#include <inttypes.h>
#include <string.h>

static void describe_activity(json_object *row, json_object *process)
{
    json_object *activity = json_set(row, "activity", json_new_array());
    const char *operation = json_get_string(process, "operation", NULL);
    const char *returning_to = json_get_string(process, "returning_to", NULL);
    AUTO_FREE char *text = NULL;
    if (operation && json_get(process, "job"))
        text = must_format("%s (job %" PRId64 ")", operation, json_get_integer(process, "job", 0));
    else if (operation)
        text = must_strdup(operation);
    else if (json_length(json_get(process, "loans")))
        text = must_strdup("on loan");
    else if (returning_to)
        text = must_format("returning to %s", returning_to);
    if (text)
        json_append(activity, json_new_string(text));
}

/* A process with some of its members made ready for a table. */
static json_object *row_for(json_object *process)
{
    json_object *row = json_new_object();
    json_merge(row, process);
    AUTO_FREE char *gpus = figure_gpus(json_get(process, "gpus"));
    json_set_string(row, "gpus", json_length(json_get(process, "gpus")) ? gpus : NULL);
    if (json_get(process, "memory_bytes") && json_get_boolean(process, "memory_estimated", false))
        json_set_format(
            row, "memory_bytes", "up to %s",
            figure_format(json_get_number(process, "memory_bytes", 0), "bytes", 0).text);
    describe_activity(row, process);
    if (!json_get_boolean(process, "changed", false))
        json_set(row, "previous_state", NULL);
    if (!json_get(process, "checkpoint_ms") && !json_get(process, "restore_ms"))
        json_set(row, "fast_path", NULL);

    int64_t since = 0;
    if (parse_timestamp(json_get_string(process, "suspended_at", ""), &since)) {
        struct short_text ago =
            format_duration((double)(MAX(clock_unix_ms() - since, 1000) / 1000 * 1000));
        json_set_format(row, "suspended", "%s ago by %s", ago.text,
                        json_get_string(process, "suspended_by", "another tool"));
    }
    return row;
}

static void print_remark(struct terminal *out, enum style style, const char *prefix,
                         json_object *subject)
{
    const char *reason = json_get_string(subject, "reason", NULL);
    AUTO_FREE char *text = must_format("%s%s%s%s", json_get_string(subject, "message", ""),
                                       reason ? " [" : "", reason ? reason : "", reason ? "]" : "");
    terminal_print(out, style, "%s: ", prefix);
    terminal_message(out, 2, STYLE_PLAIN, text);
}

/* A unit or a container may hold hundreds, so they share a line. */
static void print_skipped(struct terminal *out, json_object *skipped)
{
    AUTO_JSON json_object *by_reason = json_new_object();
    JSON_FOREACH(process, skipped) {
        const char *reason = json_get_string(process, "reason", "unknown");
        AUTO_FREE char *name =
            must_format("%" PRId64 " (%.40s)", json_get_integer(process, "pid", 0),
                        json_get_string(process, "command", "?"));
        if (!json_has(by_reason, reason))
            json_set(by_reason, reason, json_new_array());
        json_append(json_get(by_reason, reason), json_new_string(name));
    }
    json_object_object_foreach(by_reason, reason, names) {
        AUTO_FREE char *text = figure_describe(names, NULL, 0);
        terminal_print(out, STYLE_DIM, "skipped [%s]: ", reason);
        terminal_message(out, 2, STYLE_PLAIN, text);
    }
}

static void print_remarks(struct terminal *out, json_object *result)
{
    print_skipped(out, json_get(result, "skipped"));
    JSON_FOREACH(warning, json_get(result, "warnings")) {
        terminal_print(out, STYLE_WARNING, "warning: ");
        terminal_message(out, 2, STYLE_PLAIN, json_as_string(warning) ?: "");
    }
}

static void print_table(struct terminal *out, const struct column *columns, json_object *result)
{
    json_object *processes = json_get(result, "processes");
    AUTO_JSON json_object *rows = json_new_array();
    JSON_FOREACH(process, processes)
        json_append(rows, row_for(process));
    if (json_length(rows))
        table_print(out, 0, columns, rows);
    else if (!json_has(result, "job")) /* a change ends with its totals or its error */
        terminal_line(out, STYLE_PLAIN, "No GPU processes.");

    /* If only one is at fault, the error that follows says the same. */
    size_t at_fault = 0;
    JSON_FOREACH(process, processes)
        at_fault += json_get(process, "message") != NULL;
    JSON_FOREACH(process, processes) {
        AUTO_FREE char *prefix = must_format("PID %" PRId64, json_get_integer(process, "pid", 0));
        bool explained = at_fault == 1 && json_get(result, "reason") &&
                         json_object_equal(json_get(result, "reason"), json_get(process, "reason"));
        if (json_get(process, "message") && !explained)
            print_remark(out, STYLE_WARNING, prefix, process);
    }
    print_remarks(out, result);
}

void processes_render_list(struct terminal *out, json_object *result)
{
    static const struct column columns[] = {
        {"pid", "PID"},
        {"user", "USER", NULL, COLUMN_CUT},
        {"gpus", "GPU"},
        {"memory_bytes", "MEMORY", "bytes"},
        {"state", "STATE", NULL, COLUMN_STATUS},
        {"activity", "UNDER WAY", NULL, COLUMN_IF_ANY},
        {"suspended", "SUSPENDED", NULL, COLUMN_IF_ANY | COLUMN_OPTIONAL},
        {"preload", "PRELOAD", NULL, COLUMN_OPTIONAL},
        {"command", "COMMAND", NULL, COLUMN_CUT},
        {NULL},
    };
    print_table(out, columns, result);
}

void processes_render_states(struct terminal *out, json_object *result)
{
    static const struct column columns[] = {
        {"pid", "PID"},
        {"state", "STATE", NULL, COLUMN_STATUS},
        {"activity", "UNDER WAY", NULL, COLUMN_IF_ANY},
        {"command", "COMMAND", NULL, COLUMN_CUT},
        {NULL},
    };
    print_table(out, columns, result);
}

void processes_render_inspection(struct terminal *out, json_object *result)
{
    static const struct column facts[] = {
        {"user", "owner", NULL, COLUMN_IF_ANY},
        {"state", "state", NULL, COLUMN_STATUS},
        {"activity", "under way", NULL, COLUMN_IF_ANY},
        {"suspended", "suspended", NULL, COLUMN_IF_ANY},
        {"gpus", "GPUs", NULL, COLUMN_IF_ANY},
        {"memory_bytes", "GPU memory", "bytes", COLUMN_IF_ANY},
        {"host_needed_bytes", "host memory needed", "bytes", COLUMN_IF_ANY},
        {"host_available_bytes", "host memory available", "bytes", COLUMN_IF_ANY},
        {"preload", "preload library"},
        {"sharing", "memory sharing", NULL, COLUMN_IF_ANY},
        {"estimated_suspend_ms", "a suspend takes about", "duration", COLUMN_IF_ANY},
        {"estimated_resume_ms", "a resume takes about", "duration", COLUMN_IF_ANY},
        {"suspendable", "can be suspended", NULL, COLUMN_STATUS},
        {"resumable", "can be resumed", NULL, COLUMN_STATUS | COLUMN_IF_ANY},
        {NULL},
    };
    if (!json_length(json_get(result, "processes")))
        terminal_line(out, STYLE_PLAIN, "No GPU processes.");
    JSON_FOREACH(process, json_get(result, "processes")) {
        if (process_index)
            terminal_newline(out);
        AUTO_FREE char *heading =
            must_format("PID %" PRId64 ": %s", json_get_integer(process, "pid", 0),
                        json_get_string(process, "command", "?"));
        terminal_print_cut(out, STYLE_BOLD, heading, out->width ? out->width : SIZE_MAX);
        terminal_newline(out);
        AUTO_JSON json_object *row = row_for(process);
        table_print_record(out, 2, facts, row);
        JSON_FOREACH(obstacle, json_get(process, "obstacles"))
            print_remark(out, STYLE_WARNING, "obstacle", obstacle);
        if (!json_length(json_get(process, "obstacles")) && json_get(process, "message"))
            print_remark(out, STYLE_WARNING, "note", process);
    }
    print_remarks(out, result);
}

static void print_totals(struct terminal *out, json_object *result)
{
    bool changed = false;
    bool bounded = false;
    JSON_FOREACH(process, json_get(result, "processes")) {
        if (!json_get_boolean(process, "changed", true))
            continue;
        changed = true;
        bounded |= json_get_boolean(process, "memory_estimated", false);
    }
    double moved = json_get_number(result, "moved_bytes", 0);
    struct short_text elapsed = format_duration(json_get_number(result, "elapsed_ms", 0));
    if (!changed)
        terminal_print(out, STYLE_PLAIN, "Nothing to change");
    else if (moved > 0)
        terminal_print(out, STYLE_PLAIN, "Moved %s%s in %s", bounded ? "up to " : "",
                       figure_format(moved, "bytes", 0).text, elapsed.text);
    else
        terminal_print(out, STYLE_PLAIN, "Done in %s", elapsed.text);
    if (changed && json_get(result, "rate_gb_s"))
        terminal_print(out, STYLE_PLAIN, ", copying at %s",
                       figure_format(json_get_number(result, "rate_gb_s", 0), "gb_s", -1).text);
    terminal_line(out, STYLE_DIM, " (job %" PRId64 ")", json_get_integer(result, "job", 0));
}

void processes_render_change(struct terminal *out, json_object *result)
{
    static const struct column columns[] = {
        {"pid", "PID"},
        {"state", "STATE", NULL, COLUMN_STATUS},
        {"previous_state", "WAS", NULL, COLUMN_IF_ANY | COLUMN_OPTIONAL},
        {"memory_bytes", "MEMORY", "bytes", COLUMN_IF_ANY},
        {"checkpoint_ms", "CHECKPOINT", "duration", COLUMN_IF_ANY | COLUMN_OPTIONAL},
        {"restore_ms", "RESTORE", "duration", COLUMN_IF_ANY | COLUMN_OPTIONAL},
        {"fast_path", "FAST PATH", NULL, COLUMN_IF_ANY | COLUMN_OPTIONAL},
        {"command", "COMMAND", NULL, COLUMN_CUT},
        {NULL},
    };
    print_table(out, columns, result);
    if (!json_get(result, "reason"))
        print_totals(out, result);
    if (json_get_string(result, "hint", NULL)) {
        terminal_print(out, STYLE_SERIES, "hint: ");
        terminal_message(out, 2, STYLE_PLAIN, json_get_string(result, "hint", ""));
    }
}
