// Stands in for PyTorch in the tests of the hooks. It has the symbols that the extension looks up,
// and calls the hooks that can throw with the C++ types that PyTorch uses.

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

namespace c10 {
struct SourceLocation {
    const char *function, *file;
    uint32_t line;
};

struct Error : std::exception {
    Error(SourceLocation, std::string text);
    ~Error() override;
    const char* what() const noexcept override { return message.c_str(); }
    std::string message;
};

struct OutOfMemoryError : Error {};

static int live_errors;
Error::Error(SourceLocation, std::string text) : message(std::move(text)) { live_errors++; }
Error::~Error() { live_errors--; }
}  // namespace c10

using PoolId = std::pair<unsigned long long, unsigned long long>;
using Filter = std::function<bool(void*)>;

static thread_local void* current_handle;
static thread_local int64_t current_id;
static thread_local std::string last_error;

// Returns the name and the message of what `call` throws, or null.
static const char* caught(const std::function<void()>& call) {
    try {
        call();
        return nullptr;
    } catch (const c10::OutOfMemoryError& error) {
        last_error = std::string("OutOfMemoryError: ") + error.what();
    } catch (const c10::Error& error) {
        last_error = std::string("Error: ") + error.what();
    }
    return last_error.c_str();
}

extern "C" {
int aoti_torch_get_current_cuda_stream(int, void** handle) { return *handle = current_handle, 0; }
int aoti_torch_get_current_stream(int, int64_t** id) { return *id = new int64_t(current_id), 0; }
int aoti_torch_stream_id(int64_t* stream, int64_t* id) { return *id = *stream, 0; }
int aoti_torch_delete_stream(int64_t* stream) { return delete stream, 0; }

int count_live_errors() { return c10::live_errors; }

void set_current_stream(void* handle, bool is_external) {
    current_handle = handle;
    current_id = is_external ? reinterpret_cast<int64_t>(handle) : 33;
}

const char* call_allocate(void* (*hook)(size_t, int, void*), size_t size, int device, void** out) {
    return caught([&] { *out = hook(size, device, current_handle); });
}

const char* call_begin_capture(void (*hook)(int, PoolId, Filter), int device, uint64_t pool) {
    return caught([&] { hook(device, {pool, 0}, [](void*) { return true; }); });
}
}
