#include "python/thread_name.h"

#include "python/dicts.h"
#include "python/objects.h"

/* threading.Thread has about a dozen attributes, which normally come before those of a subclass. */
#define ATTRIBUTES_MAX 64

char *read_thread_name(const struct interpreter *python, uint64_t object, uint32_t tid)
{
    struct entries attributes = instance_entries(python, object);
    g_autofree char *name = read_str(
        python, (struct object){.address = entries_find(python, &attributes, "_name", ATTRIBUTES_MAX)});
    /*
     * A thread id fits in the first 30-bit digit of an int. It is checked after the name is read, in case
     * another object has taken this address in the meantime.
     */
    uint32_t digit =
        interpreter_word(python, entries_find(python, &attributes, "_native_id", ATTRIBUTES_MAX) +
                                     python->layout->frames.object_type + 2 * WORD);
    return digit == tid ? g_steal_pointer(&name) : NULL;
}
