#include "scan/native/pointers.h"

#include "page_sampler.h"
#include "scan/native/autograd.h"

#define SMALL_BLOCK_BYTES_MAX 2048
/* Reference counts, the length of an array or a size, as in SQLite, can come before what a pointer points to.
 */
#define HEADER_BYTES_MAX 16
/* A block is taken to be data, and is read no further, after this many bytes without a pointer to a block. */
#define DATA_BYTES_MIN 8192
/* The limits of is_inner_part(). */
#define PADDING_BYTES_MAX 128
#define PADDED_BLOCK_BYTES_MIN 1024
#define ADDRESS_DISTANCE_WORDS_MAX 8
/* A hash table of Rust's has its buckets, then a control byte for each, and then this many more. */
#define TABLE_GROUP_BYTES 16
/* The C++ or Rust side of a table that is often replaced is at most this many pointers deep. */
#define SHORT_LIVED_DEPTH 7

/* The fields of an arrow::Buffer. */
struct arrow_buffer {
    uint64_t vtable, flags, data, bytes, capacity;
};
#define ARROW_ALIGNMENT 64

/* A word that may be a pointer, with the words around it, which are 0 if they are not known. */
struct word {
    uint64_t before, value, after[2];
    bool is_exact;
    bool has_waited; /* it comes from the queue of late or last pointers */
};

/* A hash table of Rust's points to its control bytes, and keeps the mask of its buckets beside that pointer.
 */
static bool is_hash_table(const struct word *word, struct range block)
{
    const uint64_t masks[] = {word->before, word->after[0]};
    for (size_t i = 0; i < G_N_ELEMENTS(masks); i++) {
        uint64_t buckets = masks[i] + 1, offset = word->value - block.start;
        if (buckets >= 4 && !(buckets & masks[i]) && buckets <= offset &&
            offset % buckets < TABLE_GROUP_BYTES && buckets + TABLE_GROUP_BYTES <= block.end - word->value &&
            block.end - word->value - buckets <= offset / 2 + 2 * TABLE_GROUP_BYTES)
            return true;
    }
    return false;
}

/*
 * Code that aligns a buffer itself moves its start a little, or keeps the block's address just before it. A
 * descriptor that shares a block with its data, as in SQLite's page cache, starts with the address of that
 * data.
 */
static bool is_inner_part(struct scan_context *scan, uint64_t address, struct range block)
{
    if (block.end - block.start < PADDED_BLOCK_BYTES_MIN)
        return false;
    if (address - block.start <= PADDING_BYTES_MAX)
        return address % (4 * WORD) == 0;
    for (uint64_t at = address - ADDRESS_DISTANCE_WORDS_MAX * WORD; at <= address; at += WORD) {
        if (scan_word(scan, at) - block.start <= HEADER_BYTES_MAX)
            return true;
    }
    return false;
}

/* Returns the block that a word counts as a pointer to, or an empty range at 0. */
static struct range block_of_word(struct native_walk *native, const struct word *word)
{
    const struct heaps *heaps = native->scan->heaps;
    struct indexed_block old = block_index_find(native->index, word->value);
    uint64_t offset = word->value - old.range.start;
    if (!old.range.start || offset <= HEADER_BYTES_MAX || old.is_free) {
        struct range block = native_block_of(native, word->value);
        for (uint64_t header = WORD; !block.start && header <= HEADER_BYTES_MAX; header += WORD)
            block = heaps_block_at(heaps, word->value - header);
        bool is_old_header = old.range.start && block.start > old.range.start &&
                             heaps_block_is_inside(heaps, block.start, old.range.start);
        return block.end > word->value && !is_old_header ? block : (struct range){0};
    }
    if (walk_find(native->walk, buffer_key(old.range.start)))
        return (struct range){0};
    struct range outer = heaps_block_at(heaps, old.range.start);
    /* The block that was here has been freed, and a new one may start at the word. */
    if (outer.end <= word->value)
        return native_block_of(native, word->value);
    return word->is_exact || is_hash_table(word, outer) || is_inner_part(native->scan, word->value, outer)
               ? outer
               : (struct range){0};
}

/* Returns the C++ object in a block, which make_shared puts after the counts. */
static uint64_t object_in(struct scan_context *scan, struct range block)
{
    return block.start + (has_class(scan, block.start, CLASS_SHARED_COUNT) ? SHARED_COUNT_BYTES : 0);
}

/* Arrow's pools use mimalloc or jemalloc, and the buffer that owns the data knows its size in either. */
static void charge_arrow_data(struct native_walk *native, uint64_t object, uint32_t path)
{
    struct scan_context *scan = native->scan;
    struct arrow_buffer buffer;
    if (!interpreter_read(&scan->python, object, &buffer, sizeof(buffer)) || buffer.bytes > buffer.capacity ||
        buffer.capacity % ARROW_ALIGNMENT || buffer.data % WORD) {
        scan->stats.gaps[GAP_LAYOUT]++;
        return;
    }
    if (buffer.capacity && scan_check_array(scan, buffer.data, buffer.capacity, 1) &&
        !walk_find(native->walk, buffer_key(buffer.data)))
        native_charge(native, (struct range){buffer.data, buffer.data + buffer.capacity}, path, false);
}

/* Returns the number of words in use if the word starts a std::vector, and otherwise 0. */
static uint32_t vector_words(const struct word *word, struct range block)
{
    bool is_vector = word->value == block.start && word->after[0] > word->value &&
                     word->after[0] <= word->after[1] && word->after[1] <= block.end;
    return is_vector ? MIN((word->after[0] - word->value + WORD - 1) / WORD, NODE_COUNT_MAX) : 0;
}

/* Blocks without a class, and all that a node of a graph has, are charged to what points to them. */
static uint32_t path_of_block(struct native_walk *native, const struct native_class *class, uint32_t from)
{
    const struct step *step = path_tree_step(native->walk->paths, from);
    bool is_tensor_part = step->label == native->tensor_label && !step->is_estimated;
    if (step_is_native(step) && (step->is_in_graph || (!class && !is_tensor_part)))
        return from;
    uint32_t group = native_group_of(native, from, STEP_NATIVE);
    return class ? path_tree_extend(native->walk->paths, group, STEP_CLASS, class->name) : group;
}

/*
 * Charges the block that a word points to, and queues it. `soon` is NULL, or the queue of a search that runs
 * while a Python object is being traversed. Returns whether the word points to a block.
 */
static bool follow_word(struct native_walk *native, const struct word *word, uint32_t from,
                        struct address_queue *soon)
{
    struct scan_context *scan = native->scan;
    if (walk_find(native->walk, buffer_key(word->value)))
        return true;
    struct range block = block_of_word(native, word);
    if (!block.start || native_is_taken(native, block))
        return block.start != 0;
    uint64_t object = object_in(scan, block);
    const struct native_class *class = class_of(scan, object);
    if (soon && class && class->kind >= CLASS_TENSOR && class->kind <= CLASS_GRAPH_LEAF) {
        native_add_pointer(native, word->value, from, false);
        return true;
    }
    uint32_t used_words = vector_words(word, block);
    bool is_large = !class && !used_words && block.end - block.start > SMALL_BLOCK_BYTES_MAX &&
                    !is_hash_table(word, block);
    /* Many objects can point to a large buffer, and its owner, which may know that it is data, comes first.
     */
    if (is_large && !word->has_waited &&
        (!soon || path_tree_step(native->walk->paths, from)->kind == STEP_CLASS)) {
        native_push(native, QUEUE_OF_LATE_POINTERS, (struct pointer){word->value, from, word->is_exact});
        return true;
    }
    uint32_t path = path_of_block(native, class, from);
    if (class && autograd_charge(native, object, class, path))
        return true;
    struct node *node =
        native_charge(native, block, path, class && !path_tree_step(native->walk->paths, path)->is_in_graph);
    if (!node || is_graph_class(class))
        return true;
    /* The count of a node is free for this, because a native block has no second holder. */
    node->other = used_words;

    address_queue_push(soon ? soon : &native->queues[is_large ? QUEUE_OF_LARGE_BLOCKS : QUEUE_OF_BLOCKS],
                       block.start);
    if (class && class->kind == CLASS_ARROW_POOL_BUFFER)
        charge_arrow_data(native, object, path);
    return true;
}

/* Native code can hold a Python object only if that has a reference which no other object accounts for. */
static bool visit_if_object(struct native_walk *native, uint64_t word, uint32_t path)
{
    const struct node *node = word % WORD ? NULL : walk_find(native->walk, word);
    if (node && node->state == NODE_UNREACHED && node->other)
        visit_word(walk_from(native->walk, path), word, NULL, REFERENCE_GUESS);
    return node != NULL;
}

/*
 * Returns where the room may start that the allocator has added to a block. Most allocators have four sizes
 * to each doubling. glibc's blocks end between two multiples of 16, and have one such word. They can have two
 * more if glibc did not split the free chunk, and the last word then still has the size of that chunk.
 */
static uint64_t start_of_slack(struct scan_context *scan, struct range block)
{
    uint64_t bytes = block.end - block.start;
    if (bytes % (2 * WORD) == 0)
        return block.end - MAX(bytes / 5, WORD);
    bool may_be_unsplit = bytes > 3 * WORD && scan_word(scan, block.end - WORD) == bytes + WORD;
    return block.end - (may_be_unsplit ? 3 * WORD : WORD);
}

/* Follows the word at `at`, and returns how many words it has dealt with: 0 if it points to no block. */
static unsigned read_word(struct native_walk *native, uint64_t at, uint32_t path, struct address_queue *soon)
{
    struct scan_context *scan = native->scan;
    struct word word = {scan_word(scan, at - WORD), scan_word(scan, at),
                        .after = {scan_word(scan, at + WORD), scan_word(scan, at + 2 * WORD)}};
    if (!follow_word(native, &word, path, soon))
        return 0;
    /* The ends of a vector may be the start of the next block. */
    bool is_vector = word.value < word.after[0] && word.after[0] <= word.after[1] &&
                     vector_words(&word, heaps_block_at(scan->heaps, word.value));
    return is_vector ? 3 : 1;
}

static void read_block(struct native_walk *native, uint64_t start, struct address_queue *soon)
{
    struct scan_context *scan = native->scan;
    const struct node *node = walk_find(native->walk, buffer_key(start));
    struct range block = node ? heaps_block_at(scan->heaps, start) : (struct range){0};
    if (!block.start)
        return;
    uint32_t path = node->path;
    uint64_t end =
        node->other && node->other < NODE_COUNT_MAX ? MIN(block.end, start + node->other * WORD) : block.end;
    uint64_t object = object_in(scan, block), last_pointer = start;
    const struct native_class *class = class_of(scan, object);
    bool is_buffer = class && (class->kind == CLASS_ARROW_BUFFER || class->kind == CLASS_ARROW_POOL_BUFFER);
    uint64_t data_field = is_buffer ? object + offsetof(struct arrow_buffer, data) : 0;
    uint64_t slack = (soon && class) || node->other ? block.end : start_of_slack(scan, block);
    for (uint64_t at = start; at + WORD <= end && at - last_pointer < DATA_BYTES_MIN; at += WORD) {
        uint64_t word = scan_word(scan, at);
        if (word < PAGE_BYTES || word >= USER_ADDRESS_END || at == data_field ||
            word - start <= block.end - start)
            continue;
        if (!scan_should_continue(scan))
            return;
        unsigned words = !soon && visit_if_object(native, word, path);
        if (!words && native_may_be_pointer(native, word)) {
            if (at < slack)
                words = read_word(native, at, path, soon);
            else if (!walk_find(native->walk, buffer_key(word)))
                native_push(native, QUEUE_OF_LATE_POINTERS, (struct pointer){word, path, false});
        }
        last_pointer = words ? at : last_pointer;
        at += words ? (words - 1) * WORD : 0;
    }
}

/*
 * A variable such as `table = concat(table, more)` has freed its blocks long before their turn would come, so
 * they are followed at once, as far as the parts that outlive it.
 */
static void follow_at_once(struct native_walk *native, const struct word *word, uint32_t path)
{
    struct address_queue soon = {0};
    follow_word(native, word, path, &soon);
    for (int depth = 1; depth < SHORT_LIVED_DEPTH; depth++) {
        for (uint64_t count = soon.length; count && !native->scan->is_stopped; count--)
            read_block(native, address_queue_pop(&soon), &soon);
    }
    address_queue_move(&native->queues[QUEUE_OF_BLOCKS], &soon);
    address_queue_clear(&soon);
}

void pointers_on_word(struct visitor *visitor, uint64_t word, bool is_exact)
{
    struct walk *walk = (struct walk *)visitor;
    struct native_walk *native = walk->native;
    if (!walk->is_in_table || !native->is_target_running || !is_exact)
        native_add_pointer(native, word, walk->path, is_exact);
    else if (native_may_be_pointer(native, word) && !walk_find(walk, word))
        follow_at_once(native, &(struct word){.value = word, .is_exact = true}, walk->path);
}

static void follow_queued(struct native_walk *native, enum native_queue queue)
{
    while (native->queues[queue].length && scan_should_continue(native->scan)) {
        struct pointer pointer = native_pop(native, queue);
        struct word word = {
            .value = pointer.address, .is_exact = pointer.note, .has_waited = queue != QUEUE_OF_POINTERS};
        follow_word(native, &word, pointer.path, NULL);
    }
}

static void read_queued(struct native_walk *native, enum native_queue queue, GArray *batch)
{
    address_queue_take_batch(&native->queues[queue], batch);
    for (guint i = 0; i < batch->len && scan_should_continue(native->scan); i++)
        read_block(native, g_array_index(batch, uint64_t, i), NULL);
}

void pointers_drain(struct native_walk *native, bool reads_large_blocks)
{
    struct walk *walk = native->walk;
    const struct address_queue *queues = native->queues;
    g_autoptr(GArray) batch = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    for (autograd_drain(native); !native->scan->is_stopped; autograd_drain(native)) {
        if (walk->queue.length)
            walk_drain(walk);
        else if (walk->postponed.length && native->is_whole_scan)
            walk_drain_all(walk);
        else if (queues[QUEUE_OF_POINTERS].length)
            follow_queued(native, QUEUE_OF_POINTERS);
        else if (queues[QUEUE_OF_BLOCKS].length)
            read_queued(native, QUEUE_OF_BLOCKS, batch);
        else if (queues[QUEUE_OF_LATE_POINTERS].length)
            follow_queued(native, QUEUE_OF_LATE_POINTERS);
        else if (queues[QUEUE_OF_LARGE_BLOCKS].length && reads_large_blocks)
            read_queued(native, QUEUE_OF_LARGE_BLOCKS, batch);
        else if (queues[QUEUE_OF_LAST_POINTERS].length && reads_large_blocks)
            follow_queued(native, QUEUE_OF_LAST_POINTERS);
        else
            return;
    }
}
