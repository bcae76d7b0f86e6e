// Linked with the static CUDA runtime. Twice, with a device reset between: fills GPU memory, prints
// "ready", waits for a line, and prints the number of wrong words. A graph that was made before the
// wait then runs a kernel for which the driver has grown the threads' stacks.
#include <cstdio>

__global__ void sweep(unsigned *words, unsigned *wrong)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (wrong && words[index] != index * 2654435761U)
        atomicAdd(wrong, 1);
    words[index] = index * 2654435761U;
}

__global__ void use_stack(unsigned *wrong)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    volatile unsigned words[1024];
    for (unsigned i = 0; i < 1024; i++)
        words[(i + index) % 1024] = index ^ i;
    for (unsigned i = 0; i < 1024; i++)
        if (words[(i + index) % 1024] != (index ^ i))
            atomicAdd(wrong, 1);
}

static cudaGraphExec_t graph_that_uses_stack(unsigned *wrong)
{
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
    use_stack<<<2048, 256, 0, cudaStreamPerThread>>>(wrong);
    cudaStreamEndCapture(cudaStreamPerThread, &graph);
    cudaGraphInstantiate(&ready, graph);
    cudaGraphLaunch(ready, 0);
    return ready;
}

int main()
{
    const unsigned count = 64 << 20;
    for (int round = 0; round < 2; round++) {
        unsigned *plain, *ordered, *counter, wrong = 1;
        cudaMalloc(&plain, count * 4UL);
        cudaMallocAsync(&ordered, count * 4UL, 0);
        cudaMalloc(&counter, 4);
        cudaMemset(counter, 0, 4);
        sweep<<<count / 256, 256>>>(plain, nullptr);
        sweep<<<count / 256, 256>>>(ordered, nullptr);
        cudaGraphExec_t graph = graph_that_uses_stack(counter);
        printf("ready\n");
        fflush(stdout);
        getchar();
        cudaGraphLaunch(graph, 0);
        sweep<<<count / 256, 256>>>(plain, counter);
        sweep<<<count / 256, 256>>>(ordered, counter);
        cudaFreeAsync(ordered, 0);
        cudaMemcpy(&wrong, counter, 4, cudaMemcpyDeviceToHost);
        printf("%u\n", wrong);
        if (cudaGetLastError() != cudaSuccess || cudaDeviceReset() != cudaSuccess)
            return 1;
    }
}
