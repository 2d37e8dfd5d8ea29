// Implements shim.h for PyTorch's caching allocator, in its plain mode (variant 0) and with
// expandable segments (variant 1). The allocator is global to the process, so only one peer may
// exist at a time. The initial size and the limit are ignored.
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "shim.h"

namespace caching = c10::cuda::CUDACachingAllocator;

void* peer_create(int variant, size_t, size_t) try {
    caching::init(1);
    caching::setAllocatorSettings(variant ? "expandable_segments:True" : "expandable_segments:False");
    caching::resetPeakStats(0);
    return caching::get();
} catch (...) {
    return nullptr;
}

void* peer_allocate(void*, void* stream, size_t size) try {
    return caching::raw_alloc_with_stream(size, static_cast<cudaStream_t>(stream));
} catch (...) {
    return nullptr;
}

void peer_free(void*, void*, void* block, size_t) { caching::raw_delete(block); }

size_t peer_peak_held(void*) { return caching::getDeviceStats(0).reserved_bytes[0].peak; }

void peer_destroy(void*) { caching::emptyCache(); }
