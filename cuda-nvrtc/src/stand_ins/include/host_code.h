// Comes before a program that has host code. NVRTC then compiles the host code as device code that
// no kernel calls, so it instantiates the kernels that the host code names, and drops the rest.
#pragma once
#include <cuda-core/config.h>

#define __WITH_HOST_CODE

// NVRTC rejects a function that is only `__host__`. Without the word, it becomes `__device__`.
#undef __host__
#define __host__

// NVRTC has the types of the runtime API built in, and those of its functions that a kernel can
// call. Where such a function does not match a call exactly, the overload from this list is chosen.
#define __RUNTIME(__name) __HOST_ONLY(cudaError_t, __name)

// Devices
__RUNTIME(cudaGetDeviceCount) __RUNTIME(cudaGetDevice) __RUNTIME(cudaSetDevice)
__RUNTIME(cudaSetDeviceFlags) __RUNTIME(cudaGetDeviceProperties) __RUNTIME(cudaDeviceGetAttribute)
__RUNTIME(cudaDeviceGetLimit) __RUNTIME(cudaDeviceSetLimit) __RUNTIME(cudaDeviceSetCacheConfig)
__RUNTIME(cudaDeviceSynchronize) __RUNTIME(cudaDeviceReset) __RUNTIME(cudaDeviceCanAccessPeer)
__RUNTIME(cudaDeviceEnablePeerAccess) __RUNTIME(cudaDriverGetVersion)
__RUNTIME(cudaRuntimeGetVersion) __RUNTIME(cudaGetDriverEntryPoint)

// Allocation
__RUNTIME(cudaMalloc) __RUNTIME(cudaMallocAsync) __RUNTIME(cudaMallocHost)
__RUNTIME(cudaMallocManaged) __RUNTIME(cudaMallocPitch) __RUNTIME(cudaHostAlloc)
__RUNTIME(cudaHostRegister) __RUNTIME(cudaHostUnregister) __RUNTIME(cudaHostGetDevicePointer)
__RUNTIME(cudaFree) __RUNTIME(cudaFreeAsync) __RUNTIME(cudaFreeHost) __RUNTIME(cudaMemGetInfo)
__RUNTIME(cudaMemAdvise) __RUNTIME(cudaMemPrefetchAsync) __RUNTIME(cudaPointerGetAttributes)
__RUNTIME(cudaGetSymbolAddress)

// Copies
__RUNTIME(cudaMemcpy) __RUNTIME(cudaMemcpyAsync) __RUNTIME(cudaMemcpy2D)
__RUNTIME(cudaMemcpy2DAsync) __RUNTIME(cudaMemcpyPeer) __RUNTIME(cudaMemcpyPeerAsync)
__RUNTIME(cudaMemcpyToSymbol) __RUNTIME(cudaMemcpyToSymbolAsync) __RUNTIME(cudaMemcpyFromSymbol)
__RUNTIME(cudaMemcpyFromSymbolAsync) __RUNTIME(cudaMemset) __RUNTIME(cudaMemsetAsync)
__RUNTIME(cudaMemset2D) __RUNTIME(cudaMemset2DAsync)

// Streams, events and graphs
__RUNTIME(cudaStreamCreate) __RUNTIME(cudaStreamCreateWithFlags)
__RUNTIME(cudaStreamCreateWithPriority) __RUNTIME(cudaStreamDestroy) __RUNTIME(cudaStreamQuery)
__RUNTIME(cudaStreamSynchronize) __RUNTIME(cudaStreamWaitEvent) __RUNTIME(cudaStreamIsCapturing)
__RUNTIME(cudaStreamBeginCapture) __RUNTIME(cudaStreamEndCapture) __RUNTIME(cudaEventCreate)
__RUNTIME(cudaEventCreateWithFlags) __RUNTIME(cudaEventDestroy) __RUNTIME(cudaEventRecord)
__RUNTIME(cudaEventQuery) __RUNTIME(cudaEventSynchronize) __RUNTIME(cudaEventElapsedTime)
__RUNTIME(cudaGraphInstantiate) __RUNTIME(cudaGraphLaunch) __RUNTIME(cudaGraphDestroy)
__RUNTIME(cudaGraphExecDestroy)

// Kernels and textures
__RUNTIME(cudaLaunchKernel) __RUNTIME(cudaLaunchKernelEx) __RUNTIME(cudaLaunchCooperativeKernel)
__RUNTIME(cudaLaunchHostFunc) __RUNTIME(cudaFuncGetAttributes) __RUNTIME(cudaFuncSetAttribute)
__RUNTIME(cudaFuncSetCacheConfig) __RUNTIME(cudaOccupancyMaxActiveBlocksPerMultiprocessor)
__RUNTIME(cudaOccupancyMaxActiveClusters) __RUNTIME(cudaOccupancyMaxPotentialBlockSize)
__RUNTIME(cudaCreateTextureObject) __RUNTIME(cudaDestroyTextureObject)

#undef __RUNTIME
