#include "daemon/linux/swap_status.h"

#include "daemon/linux/library_record.h"
#include "proto/base.h"

#include <fcntl.h>
#include <string.h>

#define MOST_BYTES (UINT64_C(1) << 48)

bool swap_status_parse(const void *bytes, size_t size, struct swap_status *status)
{
    struct swap_record record;
    *status = (struct swap_status){0};
    if (size < sizeof record)
        return false;
    memcpy(&record, bytes, sizeof record);
    const struct swap_status *said = &record.status;
    uint64_t all = said->host_bytes | said->host_needed_bytes | said->disk_bytes;
    for (size_t kind = 0; kind < SWAP_STAYING_KINDS; kind++)
        all |= said->staying_bytes[kind];
    for (size_t gpu = 0; gpu < SWAP_MAX_GPUS; gpu++)
        all |= said->gpus[gpu].movable_bytes | said->gpus[gpu].away_bytes;
    if (record.magic != SWAP_RECORD_MAGIC || said->state > SWAP_SWAPPED ||
        said->gpu_count > SWAP_MAX_GPUS || all >= MOST_BYTES)
        return false;
    *status = *said;
    return true;
}

int swap_status_open(pid_t pid, struct swap_status *status, int access)
{
    struct swap_record bytes;
    struct library_record record = {SWAP_RECORD_NAME, SWAP_RECORD_MAGIC, sizeof bytes, &bytes,
                                    sizeof bytes};
    AUTO_CLOSE int file = library_record_open(pid, &record, access);
    return swap_status_parse(&bytes, record.size, status) ? take_descriptor(&file) : -1;
}

enum process_state swap_status_read(pid_t pid, struct swap_status *status)
{
    static const enum process_state states[] = {[SWAP_RUNNING] = STATE_RUNNING,
                                                [SWAP_PAUSED] = STATE_PAUSED,
                                                [SWAP_SWAPPED] = STATE_SWAPPED};
    struct swap_status unwanted;
    status = status ?: &unwanted;
    AUTO_CLOSE int file = swap_status_open(pid, status, O_RDONLY);
    return file >= 0 ? states[status->state] : STATE_UNKNOWN;
}
