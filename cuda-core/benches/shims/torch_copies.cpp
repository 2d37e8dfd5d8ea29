// PyTorch's copies between ordinary host memory and the device. Each has finished when it returns,
// and returns whether it worked.
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>

// What the last upload made, and downloads read.
static at::Tensor on_device;
// What the last download into new memory made.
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

// Into new memory if `to` is null.
bool peer_download(void* to, size_t size) {
    return attempt([=] { to ? on_host(to, size).copy_(on_device) : downloaded = on_device.cpu(); });
}

// Frees the last download's memory, and with `all` the device's too.
void peer_release(bool all) {
    downloaded.reset();
    if (!all) return;
    on_device.reset();
    c10::cuda::CUDACachingAllocator::emptyCache();
}

}
