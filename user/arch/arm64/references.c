/*
 * Follows the branches of an arm64 function, to find its exits and what it refers to. An address takes two or
 * more instructions to build, so the search tracks which registers hold constants.
 */
#include "arch/arm64/decoder.h"

/* A PLT stub is `adrp; ldr; add; br`, perhaps with a landing pad and an authentication. */
#define STUB_INSTRUCTIONS_MAX 6

/* An instruction that the search has reached, with the constants of the first path that led there. */
struct position {
    uint64_t address;
    uint64_t constants[REGISTERS]; /* 0 where the value is not known */
};

struct search {
    GArray *reached;   /* of uint64_t */
    GArray *positions; /* of struct position, for the same addresses */
};

static void search_clear(struct search *search)
{
    g_array_unref(search->reached);
    g_array_unref(search->positions);
}

static void enqueue(struct search *search, struct position position, uint64_t address)
{
    position.address = address;
    if (search->reached->len < FUNCTION_INSTRUCTIONS_MAX && add_once(search->reached, address))
        g_array_append_val(search->positions, position);
}

static struct search search_from(uint64_t function)
{
    struct search search = {g_array_new(FALSE, FALSE, sizeof(uint64_t)),
                            g_array_new(FALSE, FALSE, sizeof(struct position))};
    enqueue(&search, (struct position){0}, function);
    return search;
}

/* Returns the address that the instruction accesses, or 0 if that is not a constant. */
static uint64_t accessed_address(const struct position *position, const struct instruction *instruction)
{
    uint64_t base = instruction->access.count ? position->constants[instruction->access.base] : 0;
    return base ? base + instruction->access.offset : 0;
}

static void track_constants(struct position *position, const struct instruction *instruction)
{
    uint64_t source = position->constants[instruction->source];
    for (unsigned number = 0; number < NO_REGISTER; number++)
        position->constants[number] = instruction->written >> number & 1 ? 0 : position->constants[number];
    if (instruction->result != NO_REGISTER)
        position->constants[instruction->result] = instruction->kind == KIND_ADDRESS ? instruction->target
                                                   : source ? source + instruction->addend
                                                            : 0;
}

static bool goes_on(const struct instruction *instruction)
{
    enum instruction_kind kind = instruction->kind;
    return kind != KIND_BRANCH && kind != KIND_INDIRECT && kind != KIND_RETURN &&
           kind != KIND_SIGNED_RETURN && kind != KIND_TRAP;
}

static void add_access(struct references *references, const struct position *position,
                       const struct instruction *instruction)
{
    const struct memory_access *access = &instruction->access;
    uint64_t address = accessed_address(position, instruction),
             bytes = (uint64_t)access->count * access->bytes_each;
    for (unsigned i = 0; address && i < access->count; i++)
        add_once(references->data, address + (uint64_t)i * access->bytes_each);
    if (!address && bytes && bytes < 64 && access->base != STACK_POINTER && access->offset >= 0 &&
        access->offset + bytes <= 64)
        *(access->is_store ? &references->stored_fields : &references->loaded_fields) |= ((1ULL << bytes) - 1)
                                                                                         << access->offset;
}

struct references *machine_references(const struct binary *binary, uint64_t function)
{
    struct references *references = references_new();
    struct search search = search_from(function);
    for (guint next = 0; next < search.positions->len; next++) {
        struct position position = g_array_index(search.positions, struct position, next);
        struct instruction instruction = decode_in_file(binary, position.address);
        add_access(references, &position, &instruction);
        track_constants(&position, &instruction);
        uint64_t target = branch_target(&instruction);
        if (target && instruction.kind == KIND_CALL)
            add_once(references->calls, target);
        else if (target && binary_in_text(binary, target) && !binary_exports_address(binary, target))
            enqueue(&search, position, target);
        if (goes_on(&instruction))
            enqueue(&search, position, position.address + INSTRUCTION_BYTES);
    }
    search_clear(&search);
    return references;
}

/* If `address` is a PLT stub for a function of this file, returns that function. Otherwise returns `address`.
 */
static uint64_t resolve_plt_stub(const struct binary *binary, uint64_t address)
{
    struct position position = {address, {0}};
    for (int count = 0; count < STUB_INSTRUCTIONS_MAX && !binary_in_text(binary, address); count++) {
        struct instruction instruction =
            decode_in_file(binary, address + (uint64_t)count * INSTRUCTION_BYTES);
        if (accessed_address(&position, &instruction))
            return binary_linked_function(binary, accessed_address(&position, &instruction));
        track_constants(&position, &instruction);
    }
    return address;
}

/*
 * The kernel emulates `ret`, and there the result is in x0 and the frame has been popped. A signed return
 * cannot be probed, so the instruction before it, which pops the frame, takes its place.
 */
static void add_if_exit(GArray *exits, const struct binary *binary, uint64_t address,
                        enum instruction_kind kind)
{
    if (kind == KIND_RETURN)
        g_array_append_vals(exits, &(struct function_exit){address, .emulated = true}, 1);
    if (kind != KIND_SIGNED_RETURN)
        return;
    struct instruction before = decode_in_file(binary, address - INSTRUCTION_BYTES);
    if (before.kind == KIND_PLAIN && !(before.written & 1))
        g_array_append_vals(
            exits, &(struct function_exit){address - INSTRUCTION_BYTES, .frame_bytes = UINT64_MAX}, 1);
}

GArray *machine_exits(const struct binary *binary, uint64_t function, const GArray *entries)
{
    GArray *exits = g_array_new(FALSE, FALSE, sizeof(struct function_exit));
    g_autoptr(GArray) reached = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    add_once(reached, function);
    for (guint next = 0; next < reached->len && next < FUNCTION_INSTRUCTIONS_MAX; next++) {
        uint64_t address = g_array_index(reached, uint64_t, next), following = address + INSTRUCTION_BYTES;
        struct instruction instruction = decode_in_file(binary, address);
        add_if_exit(exits, binary, address, instruction.kind);
        uint64_t target = instruction.kind == KIND_CALL ? 0 : branch_target(&instruction);
        target = target ? resolve_plt_stub(binary, target) : 0;
        if (binary_in_text(binary, target) && !has_address(entries, target))
            add_once(reached, target);
        /* If an exported function starts at the next address, this one ended with a call that never returns.
         */
        if (goes_on(&instruction) && binary_in_text(binary, following) &&
            !binary_exports_address(binary, following))
            add_once(reached, following);
    }
    return exits;
}
