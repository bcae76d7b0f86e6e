#include <device.cuh>

#include <common.cuh>

// The same as input_at() in daemon/scenarios/overlap.c.
extern "C" __global__ void overlap_fill(float *inputs, unsigned long long count)
{
    unsigned long long index = thread_index();
    if (index < count)
        inputs[index] = (float)((pattern_word(index, 1) >> 9) * (100.0 / (1 << 23)));
}

extern "C" __global__ void overlap_compute(float *__restrict__ output,
                                           const float *__restrict__ input,
                                           unsigned long long count, float scale, unsigned rounds)
{
    unsigned long long index = thread_index();
    if (index >= count)
        return;
    float value = input[index] * scale;
    for (unsigned i = 0; i < rounds; i++)
        value = sqrtf(fmaf(value, value, 1));
    output[index] = value;
}
