#include "daemon/process/group.h"

#include "daemon/log.h"
#include "daemon/process/flight.h"
#include "daemon/process/footprint.h"
#include "daemon/process/roll_call.h"

#include <stdarg.h>
#include <stdio.h>

void group_init(struct group *group, const struct caller *caller)
{
    *group = (struct group){
        .caller = *caller, .skipped = json_new_array(), .warnings = json_new_array()};
    TAILQ_INIT(&group->members);
}

void group_clear(struct group *group)
{
    roll_call_stop(group);
    for (struct member *member = TAILQ_FIRST(&group->members), *next; member; member = next) {
        next = TAILQ_NEXT(member, link);
        group_remove(group, member);
    }
    json_object_put(TAKE(group->skipped));
    json_object_put(TAKE(group->warnings));
}

struct member *group_add(struct group *group, struct target *target)
{
    struct member *member;
    TAILQ_FOREACH(member, &group->members, link)
        if (member->target->entry.pid == target->entry.pid) {
            target_release(target);
            return member;
        }
    member = must_calloc(1, sizeof *member);
    member->group = group;
    member->target = target;
    TAILQ_INSERT_TAIL(&group->members, member, link);
    group->count++;
    return member;
}

void group_remove(struct group *group, struct member *member)
{
    TAILQ_REMOVE(&group->members, member, link);
    group->count--;
    if (member->claimed)
        target_unclaim(member->target);
    agent_close(&member->agent);
    target_release(member->target);
    json_object_put(member->footprint);
    free(member);
}

void group_note_skipped(struct group *group, pid_t pid, const char *name, const struct error *why)
{
    if (json_length(group->skipped) >= LIMIT_SKIPPED_LISTED)
        return;
    json_object *item = json_append(group->skipped, json_new_object());
    json_set_integer(item, "pid", pid);
    json_set_string(item, "command", name && name[0] ? name : NULL);
    json_set_string(item, "reason", reason_word(why->reason));
    json_set_string(item, "message", why->message);
    if (json_length(group->skipped) == LIMIT_SKIPPED_LISTED)
        group_warn(group, "only the first %d skipped processes are listed", LIMIT_SKIPPED_LISTED);
}

void group_warn(struct group *group, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_append(group->warnings, json_new_string(text));
}

static bool lists_are_known(void)
{
    const struct inventory *inventory = inventory_get();
    GPU_SET_FOREACH(slot, inventory_known())
        if (inventory->gpus[slot].present && !inventory->gpus[slot].processes_known)
            return false;
    return !inventory->problem.reason;
}

static bool is_bystander(const struct member *member)
{
    const struct target *target = member->target;
    switch (member->obstacle.reason) {
    case REASON_NO_SUCH_PROCESS:
    case REASON_TARGET_EXITED:
    case REASON_OWN_PROCESS:
        return true;
    case REASON_NOT_CUDA_PROCESS:
        return !target->recorded;
    /* It cannot be asked, so NVML and the ledger decide. */
    case REASON_NOT_PERMITTED:
    case REASON_TARGET_STOPPED:
    case REASON_TARGET_TRACED:
    case REASON_TARGET_FROZEN:
        return !target->recorded && lists_are_known() && !footprint_is_listed(target->entry.pid);
    default:
        return false;
    }
}

bool group_prune(struct group *group, struct error *error)
{
    bool pruned = false;
    for (struct member *member = TAILQ_FIRST(&group->members), *next; member; member = next) {
        next = TAILQ_NEXT(member, link);
        if (!member->discovered || !is_bystander(member))
            continue;
        const struct ledger_entry *entry = &member->target->entry;
        group_note_skipped(group, entry->pid, entry->name, &member->obstacle);
        group_remove(group, member);
        pruned = true;
    }
    return !pruned || group->count > 0 ||
           error_set(error, REASON_NOT_CUDA_PROCESS,
                     "none of these processes uses CUDA, as far as can be seen; `gpudemoctl ps` "
                     "lists those that do");
}

const struct error *group_obstacle(const struct group *group)
{
    const struct error *found = NULL;
    const struct member *member;
    TAILQ_FOREACH(member, &group->members, link) {
        if (!member->obstacle.reason)
            continue;
        if (reason_class(member->obstacle.reason) != ERROR_CLASS_BUSY)
            return &member->obstacle;
        found = found ? found : &member->obstacle;
    }
    return found;
}

bool group_has_chosen(const struct group *group)
{
    const struct member *member;
    TAILQ_FOREACH(member, &group->members, link)
        if (member->chosen)
            return true;
    return false;
}

void group_log(const struct group *group, const char *operation, int64_t job,
               const struct error *error)
{
    struct log_context context = {.job = job,
                                  .caller = &group->caller,
                                  .operation = operation,
                                  .outcome = error ? reason_word(error->reason) : "done"};
    int priority = !error                                                ? LOG_INFO
                   : reason_class(error->reason) == ERROR_CLASS_STRANDED ? LOG_ERR
                                                                         : LOG_NOTICE;
    if (group->count == 0)
        log_record(priority, &context, "%s: %s", operation,
                   error ? error->message : "there was nothing to do");
    const struct member *member;
    TAILQ_FOREACH(member, &group->members, link) {
        const struct ledger_entry *entry = &member->target->entry;
        const struct error *why = member->obstacle.reason ? &member->obstacle : error;
        context.target = entry->pid;
        log_record(priority, &context, "%s of process %d (%s), now %s%s%s", operation, entry->pid,
                   entry->name[0] ? entry->name : "gone", state_words[member_state(member)],
                   why ? ": " : "", why ? why->message : "");
    }
}

enum process_state member_state(const struct member *member)
{
    const struct target *target = member->target;
    /* A killed process counts as gone before the kernel has finished with it. */
    if (!target_is_alive(target) || reason_means_gone(member->obstacle.reason))
        return STATE_UNKNOWN;
    if (flight_is_overdue(target->flight) && target->entry.state != STATE_FAILED)
        return STATE_UNKNOWN;
    return member->answered || target->recorded || target->owner ? target->entry.state
                                                                 : STATE_UNKNOWN;
}

void member_note_footprint(struct member *member)
{
    json_object_put(member->footprint);
    member->footprint = footprint_describe(member->target, &member->bytes);
}
