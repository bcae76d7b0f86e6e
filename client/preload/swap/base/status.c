#include "client/preload/swap/base/status.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/preload/swap/base/driver.h"
#include "client/preload/swap/base/threads.h"

#define READ(field) __atomic_load_n(&shared->field, __ATOMIC_ACQUIRE)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct swap_status current;
static uint64_t stacks_away[SWAP_MAX_GPUS];
static struct swap_record *shared;
static int descriptor = -1;
static uint32_t answered;
static atomic_bool lost_track;
static void (*listener)(void);

static int create_file(void)
{
    /* Growing a file past this limit raises SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof(*shared))
        return -1;
    return above_standard_streams(memfd_create(SWAP_RECORD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
}

bool status_create(void)
{
    int count = 0;
    if (driver.cuDeviceGetCount(&count) != CUDA_SUCCESS || count > SWAP_MAX_GPUS)
        return false;
    for (int device = 0; device < count; device++)
        driver.cuDeviceGetUuid((CUuuid *)current.gpus[device].uuid, device);

    descriptor = create_file();
    void *mapping = MAP_FAILED;
    /* The seals spare both ends a SIGBUS. */
    if (descriptor >= 0 && ftruncate(descriptor, sizeof(*shared)) == 0 &&
        fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        mapping = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED) {
        status_withdraw();
        return false;
    }
    shared = mapping;
    current.gpu_count = (uint32_t)count;
    *shared =
        (struct swap_record){.pid = (uint64_t)getpid(), .version = SWAP_VERSION, .status = current};
    __atomic_store_n(&shared->magic, SWAP_RECORD_MAGIC, __ATOMIC_RELEASE);
    return true;
}

void status_withdraw(void)
{
    if (descriptor >= 0)
        close(descriptor);
    if (shared)
        munmap(shared, sizeof(*shared));
    descriptor = -1;
    shared = NULL;
    current = (struct swap_status){0};
    memset(stacks_away, 0, sizeof(stacks_away));
}

int status_gpu_count(void)
{
    return (int)current.gpu_count;
}

struct swap_status status_get(void)
{
    pthread_mutex_lock(&lock);
    struct swap_status status = current;
    pthread_mutex_unlock(&lock);
    return status;
}

static void add(uint64_t *figure, int64_t bytes)
{
    pthread_mutex_lock(&lock);
    *figure += (uint64_t)bytes;
    if (shared)
        *(uint64_t *)((char *)&shared->status + ((char *)figure - (char *)&current)) = *figure;
    pthread_mutex_unlock(&lock);
}

void status_add_movable(int device, int64_t bytes)
{
    add(&current.gpus[device].movable_bytes, bytes);
}

void status_add_away(int device, int64_t bytes)
{
    add(&current.gpus[device].away_bytes, bytes);
}

void status_add_disk(int64_t bytes)
{
    add(&current.disk_bytes, bytes);
}

void status_add_staying(enum swap_staying kind, int64_t bytes)
{
    add(&current.staying_bytes[kind], bytes);
}

void status_add_host(int64_t bytes)
{
    add(&current.host_bytes, bytes);
}

void status_set_staying(enum swap_staying kind, uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    shared->status.staying_bytes[kind] = current.staying_bytes[kind] = bytes;
    pthread_mutex_unlock(&lock);
}

void status_set_stacks(uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    shared->status.stack_kib = current.stack_kib = (uint32_t)(bytes >> 10);
    pthread_mutex_unlock(&lock);
}

void status_set_stacks_away(int device, uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    struct swap_gpu *gpu = &current.gpus[device];
    gpu->movable_bytes += bytes - stacks_away[device];
    gpu->away_bytes += bytes - stacks_away[device];
    stacks_away[device] = bytes;
    shared->status.gpus[device] = *gpu;
    pthread_mutex_unlock(&lock);
}

uint64_t status_allocated_bytes(int device)
{
    pthread_mutex_lock(&lock);
    uint64_t bytes = current.gpus[device].movable_bytes - stacks_away[device];
    pthread_mutex_unlock(&lock);
    return bytes;
}

void status_set_state(enum swap_state state, uint64_t host_needed_bytes, bool is_away)
{
    pthread_mutex_lock(&lock);
    current.was_evicted =
        is_away && state != SWAP_RUNNING && (current.state == SWAP_RUNNING || current.was_evicted);
    current.state = state;
    current.host_needed_bytes = host_needed_bytes;
    shared->status = current;
    pthread_mutex_unlock(&lock);
}

void status_lose_track(void)
{
    atomic_store(&lost_track, true);
}

bool status_has_lost_track(void)
{
    return atomic_load(&lost_track);
}

void status_set_listener(void (*tell)(void))
{
    pthread_mutex_lock(&lock);
    listener = tell;
    pthread_mutex_unlock(&lock);
}

bool status_has_request(void)
{
    return READ(asked) != answered;
}

struct request status_await_request(void)
{
    while (!status_has_request())
        futex_wait(&shared->asked, answered, NO_DEADLINE);
    struct request request = {.number = READ(asked)};
    request.step = READ(step);
    request.timeout_ms = READ(timeout_ms);
    return request;
}

void status_answer(const struct request *request, struct swap_answer answer)
{
    pthread_mutex_lock(&lock);
    if (listener)
        listener();
    pthread_mutex_unlock(&lock);
    shared->answer = answer;
    answered = request->number;
    __atomic_store_n(&shared->answered, answered, __ATOMIC_RELEASE);
    futex_wake(&shared->answered);
}

void status_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    listener = NULL;
    answered = 0;
    status_withdraw();
}
