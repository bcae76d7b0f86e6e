#include "daemon/suspend/processes/footprint.h"

#include "daemon/linux/proc.h"
#include "proto/text.h"

#include <string.h>

void footprint_add(struct footprint *footprint, struct share share)
{
    if (footprint->count == LIMIT_GPUS)
        return;
    footprint->items[footprint->count++] = share;
    footprint->total_bytes += share.bytes;
    footprint->estimated |= share.estimated;
}

static void add_on(struct footprint *footprint, const struct gpu *gpu, struct share share)
{
    memcpy(share.uuid, gpu->uuid, sizeof share.uuid);
    footprint_add(footprint, share);
}

void footprint_add_bound(struct footprint *footprint, const struct gpu *gpu, uint64_t bytes)
{
    add_on(footprint, gpu, (struct share){.bytes = bytes, .estimated = true});
}

gpu_set footprint_gpus(const struct footprint *footprint)
{
    gpu_set gpus = 0;
    ARRAY_FOREACH(share, footprint) {
        int slot = inventory_find(share->uuid);
        gpus |= slot >= 0 ? GPU_BIT(slot) : 0;
    }
    return gpus;
}

bool footprint_lacks_persistence(const struct footprint *footprint)
{
    gpu_set gpus = footprint_gpus(footprint) ?: inventory_known();
    GPU_SET_FOREACH(slot, gpus)
        if (!inventory_get()->gpus[slot].persistence)
            return true;
    return false;
}

void footprint_of_swap(struct footprint *footprint, const struct swap_status *status, bool away)
{
    *footprint = (struct footprint){.known = true};
    for (const struct swap_gpu *gpu = status->gpus; gpu < status->gpus + status->gpu_count; gpu++) {
        struct share share = {"GPU", away ? gpu->away_bytes : gpu->movable_bytes};
        for (size_t i = 0; i < sizeof gpu->uuid; i++)
            text_append(share.uuid, sizeof share.uuid, "%s%02x",
                        i % 2 == 0 && i <= 10 && i != 2 ? "-" : "", gpu->uuid[i]);
        if (share.bytes > 0)
            footprint_add(footprint, share);
    }
}

void footprint_list(struct footprint *footprint, pid_t pid)
{
    *footprint = (struct footprint){.known = true};
    GPU_SET_FOREACH(slot, inventory_known()) {
        const struct gpu *gpu = &inventory_get()->gpus[slot];
        const struct gpu_process *process = gpu_find_process(gpu, pid);
        if (process && process->used_bytes >= 0)
            add_on(footprint, gpu, (struct share){"", process->used_bytes, gpu->memory_free_bytes});
        else if (process)
            footprint_add_bound(footprint, gpu, gpu_unexplained_bytes(gpu, pid));
    }
}

gpu_set gpus_listing(pid_t pid)
{
    gpu_set gpus = 0;
    GPU_SET_FOREACH(slot, inventory_known())
        gpus |= gpu_find_process(&inventory_get()->gpus[slot], pid) ? GPU_BIT(slot) : 0;
    return gpus;
}

gpu_set gpus_unread(void)
{
    gpu_set unread = inventory_held();
    GPU_SET_FOREACH(slot, inventory_known())
        unread |= inventory_get()->gpus[slot].present ? 0 : GPU_BIT(slot);
    return unread;
}

const struct gpu_process *gpu_find_process(const struct gpu *gpu, pid_t pid)
{
    for (size_t i = 0; gpu->present && i < gpu->process_count; i++)
        if (gpu->processes[i].pid == pid)
            return &gpu->processes[i];
    return NULL;
}

uint64_t gpu_unexplained_bytes(const struct gpu *gpu, pid_t pid)
{
    uint64_t bytes = less_or_zero(gpu->memory_total_bytes, gpu->memory_free_bytes);
    for (size_t i = 0; i < gpu->process_count; i++) {
        /* A daemon in a container may be told PIDs from outside it. */
        const struct gpu_process *other = &gpu->processes[i];
        struct proc_info info;
        if (other->pid != pid && other->used_bytes > 0 && proc_read(other->pid, &info) &&
            info.threads > 1)
            bytes -= MIN(bytes, (uint64_t)other->used_bytes);
    }
    return bytes;
}
