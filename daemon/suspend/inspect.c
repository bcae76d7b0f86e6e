#include "daemon/suspend/inspect.h"

#include "daemon/suspend/guards/gpu_room.h"
#include "daemon/suspend/guards/guards.h"
#include "daemon/suspend/guards/sharing.h"
#include "daemon/suspend/processes/host_copy.h"
#include "daemon/suspend/steps/warden.h"
#include "daemon/suspend/view.h"

static void add_obstacle(json_object *report, const struct error *error)
{
    if (!error->reason)
        return;
    json_object *obstacle = json_append(json_get(report, "obstacles"), json_new_object());
    json_set_string(obstacle, "reason", reason_word(error->reason));
    json_set_string(obstacle, "message", error->message);
    if (!json_get(report, "reason"))
        json_merge(report, obstacle);
}

static bool is_on_gpu(const struct member *member)
{
    enum process_state state = member_state(member);
    return state_is_back_at(state, STATE_LOCKED) ||
           (state == STATE_UNKNOWN && gpus_listing(member->target->entry.pid));
}

/* What the members need together, as they would be moved together. */
struct outlook {
    struct error host_error, gpu_error;
    struct memory_plan plan;
    struct census census;
};

/* `unfit` gets what the guards of a checkpoint say of each member. */
static void look_ahead(struct group *group, struct outlook *outlook, struct error *unfit)
{
    struct gpu_demand demand = {0};
    GROUP_FOREACH(member, group) {
        struct target *target = member->target;
        struct error *error = unfit++;
        if (target_is_busy(target))
            continue;
        if (state_is_away(member_state(member))) {
            host_copy_assume(&target->entry, 0);
            if (!outlook->gpu_error.reason)
                gpu_demand_add(&demand, target, &outlook->gpu_error);
        }
        if (is_on_gpu(member)) {
            if (member->description.only_swaps)
                error_set(error, REASON_DRIVER_TOO_OLD,
                          "a checkpoint needs driver 570 or later; --keep-context does not");
            else if (!member->by_library || guard_route(member, ROUTE_DRIVER, true, error))
                guard_checkpoint(member, error);
            host_room_add(&outlook->plan, target->entry.pid, member->footprint.total_bytes);
        }
    }
    if (!outlook->gpu_error.reason)
        gpu_room_admit(&(struct gpu_room){.may_evict = true}, &demand, &outlook->gpu_error);
    host_room_check(&outlook->plan, &outlook->host_error);
}

static json_object *estimate(uint64_t bytes, json_object *report, enum step_kind step)
{
    bool fast = json_get_boolean(report, "preload", false);
    return json_new_number(step_estimate_ms(step, fast, bytes));
}

/* What --keep-context would leave on the GPU. */
static void add_staying(json_object *report, const struct member *member)
{
    static const char *const kinds[SWAP_STAYING_KINDS] = {
        "small_bytes", "shared_bytes", "managed_bytes", "graph_bytes", "other_bytes"};
    struct swap_status status;
    pid_t pid = member->target->entry.pid;
    bool swaps =
        state_is_unlocked(member_state(member)) && swap_status_read(pid, &status) != STATE_UNKNOWN;
    json_set_boolean(report, "swappable",
                     swaps && !member->obstacle.reason && !target_is_busy(member->target));
    json_set(report, "staying_bytes", NULL);
    json_object *staying = json_set(report, "staying", swaps ? json_new_object() : NULL);
    if (!swaps)
        return;
    int64_t explained = 0;
    for (size_t kind = 0; kind < SWAP_STAYING_KINDS; kind++) {
        json_set_integer(staying, kinds[kind], (int64_t)status.staying_bytes[kind]);
        explained += (int64_t)status.staying_bytes[kind];
    }
    struct footprint listed;
    footprint_list(&listed, pid);
    int64_t bytes = (int64_t)listed.total_bytes - ((int64_t)status.stack_kib << 10);
    for (size_t gpu = 0; gpu < status.gpu_count; gpu++)
        bytes -= (int64_t)status.gpus[gpu].movable_bytes - (int64_t)status.gpus[gpu].away_bytes;
    bool sized = listed.count > 0 && !listed.estimated && bytes >= 0;
    json_set(report, "staying_bytes", sized ? json_new_integer(bytes) : NULL);
    json_set(staying, "context_bytes", sized ? json_new_integer(MAX(bytes - explained, 0)) : NULL);
}

static json_object *inspect_member(struct member *member, const struct outlook *outlook,
                                   const struct error *unfit, bool assume_unshared)
{
    const struct target *target = member->target;
    bool on_gpu = is_on_gpu(member);
    bool away = state_is_away(member_state(member));
    bool swapped = member_state(member) == STATE_SWAPPED;
    uint64_t copy_bytes = member->footprint.total_bytes; /* of a checkpoint */
    if (swapped)
        host_copy_describe(&target->entry, &member->footprint);
    json_object *report = view_member(member, &member->group->caller);
    json_object *obstacles = json_set(report, "obstacles", json_new_array());
    struct error error = {0};
    add_obstacle(report, &member->obstacle);
    if (target_is_busy(target))
        guard_explain_busy(target, &error);
    else if (!member->obstacle.reason && !on_gpu && !away)
        error_set(&error, REASON_OPERATION_IN_PROGRESS,
                  "process %d changed its state just now; ask again", target->entry.pid);
    else
        guard_root_did_not(&member->group->caller, target, &error);
    add_obstacle(report, &error);
    /* A swapped process can go either way, and what bars one does not bar the other. */
    bool clear = json_length(obstacles) == 0;
    struct error shared = {0};
    if (away)
        add_obstacle(report, &outlook->gpu_error);
    if (on_gpu) {
        sharing_check(member, &outlook->census, assume_unshared, true, &shared);
        add_obstacle(report, unfit);
        add_obstacle(report, &outlook->host_error);
        add_obstacle(report, &shared);
    }
    json_set_boolean(report, "suspendable",
                     on_gpu && clear && !unfit->reason && !outlook->host_error.reason &&
                         !shared.reason);
    json_set(report, "resumable",
             away ? json_object_new_boolean(clear && !outlook->gpu_error.reason) : NULL);
    json_set(report, "host_needed_bytes",
             on_gpu ? json_new_integer((int64_t)host_room_needed(copy_bytes)) : NULL);
    json_set(report, "host_available_bytes",
             on_gpu ? json_new_integer((int64_t)outlook->plan.least_room) : NULL);
    json_set(report, "estimated_suspend_ms",
             on_gpu ? estimate(copy_bytes, report, STEP_CHECKPOINT) : NULL);
    json_set(report, "estimated_resume_ms",
             on_gpu || away ? estimate(member->footprint.total_bytes, report,
                                       swapped ? STEP_SWAP_IN : STEP_RESTORE)
                            : NULL);
    json_set_string(report, "sharing", sharing_words[member->sharing]);
    add_staying(report, member);
    return report;
}

void inspect_group(struct group *group, bool assume_unshared, json_object *processes)
{
    struct outlook outlook = {.census = census_take()};
    AUTO_FREE struct error *unfit = must_calloc(group->count + 1, sizeof *unfit);
    look_ahead(group, &outlook, unfit);
    GROUP_FOREACH(member, group)
        json_append(processes, inspect_member(member, &outlook, &unfit[json_length(processes)],
                                              assume_unshared));
    census_clear(&outlook.census);
    struct error error;
    if (!warden_is_possible(&error))
        group_warn(group,
                   "a process that synchronises with its GPU while suspended would die: %.200s",
                   error.message);
}
