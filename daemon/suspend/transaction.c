#include "daemon/suspend/transaction.h"

#include "daemon/gpus/lease.h"
#include "daemon/shared/messages.h"
#include "daemon/suspend/processes/host_copy.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

const struct operation operation_lock = {"lock", STATE_LOCKED, STATE_RUNNING, true};
const struct operation operation_checkpoint = {"checkpoint", STATE_CHECKPOINTED, STATE_LOCKED,
                                               true};
const struct operation operation_suspend = {"suspend", STATE_CHECKPOINTED, STATE_UNKNOWN, true};
const struct operation operation_restore = {"restore", STATE_LOCKED, STATE_CHECKPOINTED, false};
const struct operation operation_unlock = {"unlock", STATE_RUNNING, STATE_LOCKED, false};
const struct operation operation_resume = {"resume", STATE_RUNNING, STATE_UNKNOWN, false};

/* A step is given up on, though never stopped, after a fixed time and its bytes at a crawl. */
static const struct patience {
    double fixed_ms, bytes_per_ms;
} usual_patience = {30000, 50e3}, hurried_patience = {5000, 250e3};

enum {
    LOCK_GRACE_MS = 3000, /* how long past its own time-out a lock may take */
    /* Without persistence mode, cuInit brings up every GPU of the node. */
    START_CUDA_PATIENCE_MS = 60000,
};

static TAILQ_HEAD(, transaction) transactions = TAILQ_HEAD_INITIALIZER(transactions);

/* A number that no earlier transaction of this boot had. */
static int64_t new_batch(void)
{
    static int64_t last;
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    last = MAX(last + 1, now.tv_sec * 1000000 + now.tv_nsec / 1000);
    return last;
}

struct transaction *transaction_create(const struct operation *operation,
                                       const struct transaction_options *options,
                                       const struct caller *caller)
{
    struct transaction *transaction = must_calloc(1, sizeof *transaction);
    group_init(&transaction->group, caller);
    transaction->operation = operation;
    transaction->options = *options;
    transaction->batch = new_batch();
    TAILQ_INSERT_TAIL(&transactions, transaction, link);
    return transaction;
}

void transaction_discard(struct transaction *transaction)
{
    TAILQ_REMOVE(&transactions, transaction, link);
    transaction_stop_waiting(transaction);
    group_clear(&transaction->group);
    free(transaction);
}

struct transaction *transaction_of(const struct member *member)
{
    return (struct transaction *)member->group;
}

bool transaction_keeps(const struct target *target)
{
    QUEUE_FOREACH(transaction, &transactions)
        GROUP_FOREACH(member, &transaction->group)
            if (member->target == target && transaction->options.scope == SCOPE_PROMISES)
                return true;
    return false;
}

size_t transactions_of_user(uid_t uid)
{
    size_t count = 0;
    QUEUE_FOREACH(transaction, &transactions)
        count += transaction->group.caller.uid == uid;
    return count;
}

bool transaction_resumes_one(const struct transaction *transaction)
{
    return transaction->operation == &operation_resume && !transaction->by_daemon &&
           transaction->group.count == 1;
}

bool transaction_is_rolling_back(const struct transaction *transaction)
{
    return transaction->operation->suspends && transaction->failure.reason;
}

bool transaction_should_stop(const struct transaction *transaction)
{
    return transaction->stop.reason && !transaction_is_rolling_back(transaction);
}

void transaction_wake_in(struct transaction *transaction, double delay_ms)
{
    timer_start(&transaction->timer, delay_ms, transaction->wake, transaction);
}

void transaction_stop_waiting(struct transaction *transaction)
{
    timer_stop(&transaction->timer);
    inventory_forget(transaction);
    state_query_stop(&transaction->query);
    lease_release(TAKE(transaction->admission.fence));
    memory_queue_leave(&transaction->waiter);
}

static double patience_ms(const struct transaction *transaction)
{
    if (transaction->stage == STAGE_HALT)
        return (double)transaction->options.lock_timeout_ms + LOCK_GRACE_MS;
    struct patience patience = transaction->stop.reason ? hurried_patience : usual_patience;
    return patience.fixed_ms + (double)transaction->stage_bytes / patience.bytes_per_ms;
}

void transaction_hurry(struct transaction *transaction)
{
    GROUP_FOREACH(member, &transaction->group)
        if (member_is_claimed(member) && member->target->step)
            step_hurry(member->target->step, patience_ms(transaction));
}

bool transaction_save(struct transaction *transaction, struct error *error)
{
    bool begun = ledger_begin(error);
    bool saved = begun;
    GROUP_FOREACH(member, &transaction->group)
        saved = saved && (!member_is_claimed(member) || target_save(member->target, error));
    if (begun && ledger_end(saved, error))
        return true;
    GROUP_FOREACH(member, &transaction->group)
        if (member_is_claimed(member))
            target_save_later(member->target);
    return false;
}

void transaction_note_gpus(struct transaction *transaction)
{
    gpu_set gpus = 0;
    GROUP_FOREACH(member, &transaction->group) {
        const struct ledger_entry *entry = &member->target->entry;
        gpus |= gpus_listing(entry->pid) | footprint_gpus(&entry->checkpoint.footprint);
    }
    job_add_gpus(transaction->job, gpus);
}

void transaction_progress(struct transaction *transaction, const char *format, ...)
{
    char message[1200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    json_object *event = message_new("progress");
    json_set_string(event, "message", message);
    job_emit(transaction->job, event);
}

static void tell_of_step(const struct member *member, const char *verb)
{
    pid_t pid = member->target->entry.pid;
    AUTO_FREE char *words = must_format("%s process %d", verb, pid);
    json_object *event = message_new("progress");
    json_set_string(event, "message", member->obstacle.reason ? member->obstacle.message : words);
    json_set_integer(event, "pid", pid);
    json_set_string(event, "step", step_words[member->steps.last]);
    json_set_string(event, "state", state_words[member_state(member)]);
    job_emit(transaction_of(member)->job, event);
}

static bool moves_memory(enum stage stage)
{
    return stage == STAGE_MOVE_OUT || stage == STAGE_MOVE_IN;
}

static void on_step_done(void *context, const struct step_outcome *outcome)
{
    struct member *member = context;
    struct transaction *transaction = transaction_of(member);
    enum step_kind step = member->steps.last;
    double elapsed_ms = clock_monotonic_ms() - transaction->stage_began_ms;
    member->obstacle = outcome->error;
    if (!outcome->error.reason && outcome->elapsed_ms > 0)
        member->steps.elapsed_ms[step] = outcome->elapsed_ms;
    if (!outcome->error.reason && moves_memory(transaction->stage)) {
        if (step == STEP_CHECKPOINT || step == STEP_SWAP_OUT)
            host_copy_describe(&member->target->entry, &member->footprint);
        uint64_t copied_bytes = MIN(outcome->copied_bytes, member->footprint.total_bytes);
        transaction->moved_bytes += member->footprint.total_bytes;
        transaction->copied_bytes += copied_bytes;
        member->steps.fast_path = outcome->fast_path;
        member->steps.verified = outcome->verified;
        if (!transaction_is_rolling_back(transaction)) {
            member->steps.copied_bytes += copied_bytes;
            member->steps.copy_ms += outcome->elapsed_ms;
        }
        /* By the daemon's own clock, since this is for everyone. */
        step_learn(step, outcome->fast_path, &member->footprint, elapsed_ms);
    }
    tell_of_step(member, step_types[step].done);
    if (--transaction->pending > 0)
        return;
    transaction->moving_ms += moves_memory(transaction->stage) ? elapsed_ms : 0;
    transaction_wake_in(transaction, 0);
}

/* Its step is in its entry, and has not been asked for. */
static bool is_about_to_step(const struct member *member)
{
    return member->target->entry.step != STEP_NONE && !member_is_taken(member);
}

/* Returns false if the steps must not be taken. Giving a process back never waits for a disk. */
static bool record_steps(struct transaction *transaction)
{
    struct error error;
    if (transaction_save(transaction, &error) || transaction->stage == STAGE_MOVE_IN ||
        transaction->stage == STAGE_RELEASE)
        return true;
    GROUP_FOREACH(member, &transaction->group)
        if (is_about_to_step(member)) {
            member->target->entry.step = STEP_NONE;
            target_set_state(member->target, member->target->entry.state);
            target_save_later(member->target);
            error_set(&member->obstacle, REASON_STORAGE_ERROR,
                      "no process is suspended without a record of it: %s", error.message);
        }
    return false;
}

enum progress transaction_step(struct transaction *transaction, enum stage stage,
                               enum step_kind (*choose)(const struct member *, enum stage))
{
    struct group *group = &transaction->group;
    transaction->stage = stage;
    transaction->stage_bytes = 0;
    GROUP_FOREACH(member, group) {
        enum step_kind step = choose(member, stage);
        if (step == STEP_NONE)
            continue;
        member->target->entry.step = step;
        transaction->stage_bytes += moves_memory(stage) ? member->footprint.total_bytes : 0;
    }
    if (!group_any(group, is_about_to_step) || !record_steps(transaction))
        return GO_ON;
    transaction->stage_began_ms = clock_monotonic_ms();
    GROUP_FOREACH(member, group)
        if (is_about_to_step(member)) {
            member->steps.last = member->target->entry.step;
            transaction->pending++;
            step_start(member->target,
                       &(struct step_spec){transaction->options.lock_timeout_ms,
                                           patience_ms(transaction), on_step_done, member});
        }
    /* Only now: after a room check, each moment counts. */
    job_mark_running(transaction->job);
    GROUP_FOREACH(member, group)
        if (member_is_claimed(member) && member->target->step && !member->target->overdue)
            tell_of_step(member, step_types[member->steps.last].doing);
    return WAIT;
}

enum progress transaction_start_cuda(struct transaction *transaction,
                                     bool (*test)(const struct member *member))
{
    GROUP_FOREACH(member, &transaction->group)
        if (test(member) && !member->by_library && footprint_lacks_persistence(&member->footprint))
            state_query_add(&transaction->query, member);
    if (transaction->query.count == 0)
        return GO_ON;
    state_query_start(
        &transaction->query,
        (struct state_query_spec){START_CUDA_PATIENCE_MS, true, transaction->wake, transaction});
    return WAIT;
}
