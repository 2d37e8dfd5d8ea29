// PyTorch's copies between pageable host memory and the device. Each function blocks until its copy
// has finished, and returns whether the copy succeeded.
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>

// The result of the last upload, which is the source of every download.
static at::Tensor on_device;
// The result of the last download into new memory.
static at::Tensor downloaded;

static at::Tensor on_host(void* bytes, size_t size) {
    return at::from_blob(bytes, {static_cast<int64_t>(size)}, at::kByte);
}

template <class Copy> static bool attempt(Copy copy) try {
    copy();
    return true;
} catch (...) {
    return false;
}

extern "C" {

bool peer_upload(void* from, size_t size) {
    return attempt([=] {
        on_device.reset();
        on_device = on_host(from, size).to(at::kCUDA);
    });
}

// Downloads into `to`, or into newly allocated memory if `to` is null.
bool peer_download(void* to, size_t size) {
    return attempt([=] { to ? on_host(to, size).copy_(on_device) : downloaded = on_device.cpu(); });
}

// Frees the result of the last download. With `all`, also frees PyTorch's device memory.
void peer_release(bool all) {
    downloaded.reset();
    if (!all) return;
    on_device.reset();
    c10::cuda::CUDACachingAllocator::emptyCache();
}

}
