#include "daemon/process/gpu_room.h"

#include "daemon/jobs/child.h"
#include "daemon/jobs/lease.h"
#include "daemon/process/flight.h"
#include "daemon/process/footprint.h"
#include "daemon/process/guards.h"
#include "daemon/server/caller.h"
#include "proto/text.h"

#include <string.h>

/* On an H100, 7 MiB to spare was enough and 65 MiB short was fatal. */
#define MARGIN_BYTES (64 * MIB)
/* What the driver keeps for itself on a GPU that nobody uses is below this. */
#define IDLE_USE_BYTES (768 * MIB)

enum {
    MAX_HOLDERS_NAMED = 6
};

static unsigned notes;

static bool check_gpu(const struct target *target, json_object *share, int slot,
                      struct error *error)
{
    pid_t pid = target->entry.pid;
    const struct gpu *gpu = slot >= 0 ? &inventory_get()->gpus[slot] : NULL;
    const char *was = json_get_boolean(share, "estimated", true) ? "may have been" : "was";
    if (gpu && (lease_gpus_closed() & GPU_BIT(slot)))
        return error_set(error, REASON_GPU_HELD,
                         "process %d %s on GPU %d, which is released with --hold; `gpudemoctl "
                         "acquire` it first",
                         pid, was, gpu->index);
    if (!gpu || !gpu->present || gpu->memory_total_bytes == 0)
        return error_set(error, REASON_GPU_LOST,
                         "process %d %s on %s, which no longer answers; it stays checkpointed "
                         "until that GPU is back",
                         pid, was, json_get_string(share, "uuid", "a GPU"));
    if (gpu->mig)
        return error_set(error, REASON_MIG_CHANGED,
                         "process %d %s on GPU %d, which is now in MIG mode; turn that off first",
                         pid, was, gpu->index);
    return guard_modes_known(gpu, pid, error);
}

/* A process that filled its GPU has shown that it fits with less to spare. */
static uint64_t margin_for(json_object *share)
{
    return MIN(MARGIN_BYTES, (uint64_t)json_get_integer(share, "spare_bytes", MARGIN_BYTES));
}

bool gpu_demand_add(struct gpu_demand *demand, const struct target *target, struct error *error)
{
    const struct inventory *inventory = inventory_get();
    const struct ledger_entry *entry = &target->entry;
    if (inventory->problem.reason)
        return error_set(error, inventory->problem.reason,
                         "cannot tell whether process %d would fit: %s", entry->pid,
                         inventory->problem.message);
    if (inventory->slot_count == 0)
        return error_set(error, REASON_NO_GPU, "there is no GPU for process %d to return to",
                         entry->pid);
    if (entry->driver_version[0] && strcmp(entry->driver_version, inventory->driver_version) != 0)
        return error_set(error, REASON_DRIVER_CHANGED,
                         "process %d was checkpointed under driver %s, and this is %s; load that "
                         "version again to resume it",
                         entry->pid, entry->driver_version, inventory->driver_version);

    JSON_FOREACH(share, entry->footprint) {
        if (json_get_boolean(share, "ruled_out", false))
            continue;
        int slot = inventory_find(json_get_string(share, "uuid", ""));
        if (!check_gpu(target, share, slot, error))
            return false;
        __auto_type need = &demand->on[slot];
        need->cohort = need->processes == 0 || need->cohort == entry->cohort ? entry->cohort : 0;
        need->processes++;
        need->bytes += footprint_restore_bytes(target, share);
        need->margin_bytes = MAX(need->margin_bytes, margin_for(share));
        if (!json_get_boolean(share, "estimated", true))
            need->known_bytes += json_get_integer(share, "bytes", 0);
    }
    return true;
}

/* Who else has a GPU, or is about to. */
struct occupancy {
    uint64_t own_bytes;
    unsigned own_processes, other_processes, restores;
    uint64_t reserved_bytes;
};

static struct occupancy occupancy_of(size_t slot)
{
    const struct gpu *gpu = &inventory_get()->gpus[slot];
    struct occupancy occupancy = {0};
    for (size_t i = 0; i < gpu->process_count; i++) {
        bool own = child_is_ours(gpu->processes[i].pid);
        occupancy.own_processes += own;
        occupancy.other_processes += !own;
        occupancy.own_bytes += own ? MAX(gpu->processes[i].used_bytes, 0) : 0;
    }
    const struct target *target;
    TAILQ_FOREACH(target, &targets, link)
        JSON_FOREACH(share, target->entry.step == STEP_RESTORE ? target->entry.footprint : NULL) {
            if (!json_string_is(share, "uuid", gpu->uuid))
                continue;
            uint64_t bytes = footprint_restore_bytes(target, share);
            occupancy.reserved_bytes += bytes - MIN(bytes, target->restored_bytes[slot]);
            occupancy.restores++;
        }
    return occupancy;
}

unsigned gpu_room_epoch(void)
{
    return notes + flight_restores_ended();
}

void gpu_room_note(void)
{
    notes++;
    const struct inventory *inventory = inventory_get();
    struct target *target;
    TAILQ_FOREACH(target, &targets, link)
        for (size_t slot = 0; target->flight && slot < inventory->slot_count; slot++) {
            const struct gpu_process *process =
                footprint_find_process(&inventory->gpus[slot], target->entry.pid);
            if (process && target->entry.step == STEP_RESTORE)
                target->restored_bytes[slot] = MAX(process->used_bytes, 0);
        }
}

static void name_holders(const struct gpu *gpu, const struct occupancy *occupancy, char *text,
                         size_t size)
{
    /* The largest first, by picking the next smaller one each time. */
    const struct gpu_process *last = NULL;
    for (size_t named = 0; named < MIN(gpu->process_count, MAX_HOLDERS_NAMED); named++) {
        const struct gpu_process *next = NULL;
        for (const struct gpu_process *process = gpu->processes;
             process < gpu->processes + gpu->process_count; process++) {
            bool after = !last || process->used_bytes < last->used_bytes ||
                         (process->used_bytes == last->used_bytes && process > last);
            if (after && (!next || process->used_bytes > next->used_bytes))
                next = process;
        }
        if (!next)
            break;
        last = next;
        struct proc_info info;
        text_append(text, size, next->pid ? "%sprocess %d" : "%sa process in another namespace",
                    named ? ", " : "", next->pid);
        if (proc_read(next->pid, &info))
            text_append(text, size, " (%s of %s)", info.name, user_name(info.uid).text);
        if (next->used_bytes >= 0)
            text_append(text, size, " with %s", format_bytes(next->used_bytes).text);
    }
    if (gpu->process_count > MAX_HOLDERS_NAMED)
        text_append(text, size, " and %zu more", gpu->process_count - MAX_HOLDERS_NAMED);
    if (occupancy->restores > 0)
        text_append(text, size, "%srestores under way with %s", text[0] ? ", and " : "",
                    format_bytes(occupancy->reserved_bytes).text);
    if (!text[0])
        text_append(text, size, "no process that NVML lists");
}

static bool check_mode(const struct gpu *gpu, unsigned arriving, const struct occupancy *occupancy,
                       bool may_evict, struct error *error)
{
    unsigned present = occupancy->other_processes + occupancy->restores +
                       (may_evict ? 0 : occupancy->own_processes);
    bool prohibited = json_string_is(gpu->details, "compute_mode", "prohibited");
    if (!gpu->exclusive || (!prohibited && gpu->processes_known && present + arriving <= 1))
        return true;
    char holders[640] = "";
    name_holders(gpu, occupancy, holders, sizeof holders);
    if (!prohibited && present > 0)
        return error_set(error, REASON_GPU_EXCLUSIVE,
                         "GPU %d is in exclusive-process mode and taken by %s; --wait queues "
                         "until it is free",
                         gpu->index, holders);
    return error_set(error, REASON_GPU_EXCLUSIVE,
                     "the compute mode of GPU %d does not admit %u more; set it to the default "
                     "with nvidia-smi first",
                     gpu->index, arriving);
}

/* Processes that were on a GPU together fit on it again when it is empty, whatever a bound says. */
static bool is_empty(const struct gpu *gpu, const struct occupancy *occupancy, uint64_t free_bytes)
{
    return gpu->processes_known && occupancy->other_processes == 0 && occupancy->restores == 0 &&
           free_bytes + MIN(IDLE_USE_BYTES, gpu->memory_total_bytes / 16) >=
               gpu->memory_total_bytes;
}

static bool check_slot(const struct gpu_demand *demand, size_t slot, bool may_evict,
                       struct gpu_room *room, struct error *error)
{
    const struct gpu *gpu = &inventory_get()->gpus[slot];
    const __auto_type need = &demand->on[slot];
    struct occupancy occupancy = occupancy_of(slot);
    room->contested |= occupancy.restores > 0;
    if (!check_mode(gpu, need->processes, &occupancy, may_evict, error))
        return false;

    uint64_t wanted = need->bytes + need->margin_bytes + occupancy.reserved_bytes;
    bool blocked = gpu->exclusive && occupancy.own_processes > 0;
    if (wanted <= gpu->memory_free_bytes && !blocked)
        return true;
    uint64_t free_bytes = gpu->memory_free_bytes + (may_evict ? occupancy.own_bytes : 0);
    bool fits_as_before = (need->processes == 1 || need->cohort) &&
                          (may_evict || occupancy.own_processes == 0) &&
                          is_empty(gpu, &occupancy, free_bytes) && need->known_bytes <= free_bytes;
    /* Where NVML does not size the daemon's own context, only releasing it tells. */
    bool worth_trying = may_evict && occupancy.own_processes > 0 && occupancy.own_bytes == 0;
    if (wanted <= free_bytes || fits_as_before || worth_trying) {
        room->evict |= occupancy.own_processes > 0 ? GPU_BIT(slot) : 0;
        return true;
    }

    char holders[640] = "";
    name_holders(gpu, &occupancy, holders, sizeof holders);
    room->missing_bytes = wanted - free_bytes;
    bool bounded = need->bytes > need->known_bytes;
    return error_set(error, REASON_NO_GPU_ROOM,
                     "GPU %d is %s short: the restore needs %s%s and a margin of %s, and %s can be "
                     "had. It is held by %s. Free that memory; --wait queues until then%s",
                     gpu->index, format_bytes(room->missing_bytes).text, bounded ? "up to " : "",
                     format_bytes(need->bytes).text, format_bytes(need->margin_bytes).text,
                     format_bytes(free_bytes - MIN(free_bytes, occupancy.reserved_bytes)).text,
                     holders,
                     need->known_bytes == 0 ? ". If it was on another GPU, say so with --gpu" : "");
}

bool gpu_room_check(const struct gpu_demand *demand, bool may_evict, struct gpu_room *room,
                    struct error *error)
{
    *room = (struct gpu_room){0};
    for (size_t slot = 0; slot < LIMIT_GPUS; slot++)
        if (demand->on[slot].processes > 0 && !check_slot(demand, slot, may_evict, room, error))
            return false;
    return true;
}
