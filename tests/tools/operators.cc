// Loaded into targets with ctypes: C++'s operator new and delete in each of their forms.
#include <cstring>
#include <new>

namespace
{
constexpr std::align_val_t alignment{64};

void *allocate(int form, std::size_t bytes)
{
    switch (form) {
    case 0:
        return operator new(bytes);
    case 1:
        return operator new[](bytes);
    case 2:
        return operator new(bytes, alignment);
    case 3:
        return operator new[](bytes, alignment);
    case 4:
        return operator new(bytes, std::nothrow);
    default:
        return operator new(bytes, alignment, std::nothrow);
    }
}

void release(int form, void *block, std::size_t bytes)
{
    switch (form) {
    case 0:
        return operator delete(block, bytes);
    case 1:
        return operator delete[](block);
    case 2:
        return operator delete(block, bytes, alignment);
    case 3:
        return operator delete[](block, alignment);
    case 4:
        return operator delete(block);
    default:
        return operator delete(block, alignment);
    }
}
} // namespace

// Allocates twice `count` blocks, and keeps half of them.
extern "C" void keep_half(int form, std::size_t count, std::size_t bytes)
{
    for (std::size_t i = 0; i < count; i++) {
        std::memset(allocate(form, bytes), 1, bytes);
        release(form, allocate(form, bytes), bytes);
    }
}

extern "C" bool catches_bad_alloc()
{
    try {
        return !operator new (std::size_t{1} << 62);
    } catch (const std::bad_alloc &) {
        return true;
    }
}
