/* C++ structures of known sizes, for the tests of native memory. Each size is what malloc says that it gave.
 */
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <malloc.h>
#include <memory>
#include <random>
#include <vector>

static size_t allocated_bytes;

template <typename T> static T *counted(T *block)
{
    allocated_bytes += malloc_usable_size(const_cast<void *>(static_cast<const void *>(block)));
    return block;
}

static void *filled(size_t bytes)
{
    return memset(counted(malloc(bytes)), 'x', bytes);
}

namespace shop
{
struct Item {
    virtual ~Item() = default;
    void *data = nullptr;
    std::vector<Item *> parts;
};

struct Shelf : Item {
    char label[100] = "";
};

struct Receipt : Item {
};
} // namespace shop

static std::vector<shop::Item *> registry;

extern "C" {
/* Returns the bytes that the other functions have allocated since the last call. */
size_t take_allocated_bytes()
{
    size_t bytes = allocated_bytes;
    allocated_bytes = 0;
    return bytes;
}

/* Builds a random tree with links back to earlier items, and with plain and aligned buffers. */
void *build_tree(unsigned seed, size_t count)
{
    std::mt19937 random(seed);
    std::vector<shop::Item *> items;
    for (size_t i = 0; i < count; i++) {
        shop::Item *item = counted(random() % 2 ? new shop::Item : new shop::Shelf);
        size_t bytes = size_t{24} << random() % 9;
        item->data = filled(bytes);
        if (bytes > 2048)
            item->data =
                reinterpret_cast<void *>((reinterpret_cast<uintptr_t>(item->data) + 64) & ~uintptr_t{63});
        if (i) {
            items[i - 1 - random() % std::min<size_t>(i, 20)]->parts.push_back(item);
            item->parts.push_back(items[random() % i]);
        }
        items.push_back(item);
    }
    for (shop::Item *item : items)
        counted(item->parts.data());
    return items[0];
}

void add_to_registry(size_t bytes)
{
    registry.push_back(counted(new shop::Item));
    registry.back()->data = filled(bytes);
}

void lose_receipt(size_t bytes)
{
    counted(new shop::Receipt)->data = filled(bytes);
}

void lose_block(size_t bytes)
{
    filled(bytes);
}

void grow(shop::Item *item, size_t bytes)
{
    item->parts.push_back(counted(new shop::Item));
    item->parts.back()->data = filled(bytes);
}
}
