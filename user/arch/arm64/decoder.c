#include "arch/arm64/decoder.h"

#include <string.h>

/* The registers that a called function may change: x0 to x18, and the link register. */
#define CALLER_SAVED (0x7ffffU | 1U << LINK_REGISTER)
/* adrp works in units of this many bits, whatever the kernel's page size is. */
#define ADRP_SHIFT 12

static uint32_t field(uint32_t code, unsigned lowest, unsigned bits)
{
    return code >> lowest & ((1U << bits) - 1);
}

static int64_t sign_extended(uint32_t value, unsigned bits)
{
    return (int64_t)value - ((int64_t)(value >> (bits - 1)) << bits);
}

static int64_t signed_field(uint32_t code, unsigned lowest, unsigned bits)
{
    return sign_extended(field(code, lowest, bits), bits);
}

/* Returns the bit for a register field in which 31 means the zero register. */
static uint32_t bit_unless_zero_register(uint32_t number)
{
    return number == 31 ? 0 : 1U << number;
}

static void decode_with_immediate(struct instruction *out, uint64_t address)
{
    uint32_t code = out->code, destination = field(code, 0, 5), group = field(code, 23, 3);
    bool is_sum = group == 2 || group == 3, is_logical = group == 4;
    bool sets_flags = is_sum ? field(code, 29, 1) : field(code, 29, 2) == 3;
    out->kind = KIND_PLAIN;
    out->written =
        (is_sum || is_logical) && !sets_flags ? 1U << destination : bit_unless_zero_register(destination);
    if (group <= 1) {
        uint64_t distance = sign_extended(field(code, 5, 19) << 2 | field(code, 29, 2), 21);
        out->kind = KIND_ADDRESS;
        out->target = code >> 31 ? ((address >> ADRP_SHIFT) + distance) << ADRP_SHIFT : address + distance;
        out->result = out->written ? destination : NO_REGISTER;
    } else if ((code & 0xbf800000) == 0x91000000) { /* a 64-bit add or sub */
        out->result = destination;
        out->source = field(code, 5, 5);
        out->addend =
            ((int64_t)field(code, 10, 12) << 12 * field(code, 22, 1)) * (field(code, 30, 1) ? -1 : 1);
    }
}

static void decode_with_registers(struct instruction *out)
{
    uint32_t code = out->code, destination = field(code, 0, 5), source = field(code, 16, 5);
    bool can_set_stack_pointer =
        (code & 0x3f200000) == 0x0b200000; /* add or sub, with an extended register */
    bool is_conditional_compare = (code & 0x1fe00000) == 0x1a400000;
    out->kind = KIND_PLAIN;
    out->written = can_set_stack_pointer    ? 1U << destination
                   : is_conditional_compare ? 0
                                            : bit_unless_zero_register(destination);
    if ((code & 0xffe0ffe0) == 0xaa0003e0 && destination != 31 && source != 31) { /* mov */
        out->result = destination;
        out->source = source;
    }
}

static void decode_pair(struct instruction *out)
{
    uint32_t code = out->code, width = field(code, 30, 2), indexing = field(code, 23, 2);
    bool is_vector = field(code, 26, 1), is_load = field(code, 22, 1);
    unsigned bytes = is_vector ? 4U << width : width == 2 ? 8 : 4, base = field(code, 5, 5);
    if (width == 3 || (width == 1 && !is_vector && !is_load))
        return;
    out->kind = KIND_PLAIN;
    out->access = (struct memory_access){2, base, bytes,
                                         indexing == 1 ? 0 : signed_field(code, 15, 7) * bytes, !is_load};
    out->written = indexing & 1 ? 1U << base : 0;
    if (is_load && !is_vector)
        out->written |=
            bit_unless_zero_register(field(code, 0, 5)) | bit_unless_zero_register(field(code, 10, 5));
}

static void decode_single_access(struct instruction *out)
{
    uint32_t code = out->code, operation = field(code, 22, 2), indexing = field(code, 10, 2),
             base = field(code, 5, 5);
    bool is_vector = field(code, 26, 1), is_scaled = field(code, 24, 1),
         has_offset = is_scaled || !field(code, 21, 1);
    /* The rest of this group are atomic operations and loads of signed pointers. */
    if (!has_offset && indexing != 2)
        return;
    bool is_store = is_vector ? !(operation & 1) : !operation;
    unsigned bytes = is_vector && operation & 2 ? 16 : 1U << field(code, 30, 2);
    int64_t offset = is_scaled       ? (int64_t)field(code, 10, 12) * bytes
                     : indexing == 1 ? 0
                                     : signed_field(code, 12, 9);
    out->kind = KIND_PLAIN;
    out->access = (struct memory_access){has_offset, base, bytes, offset, is_store};
    out->written = (!is_scaled && indexing & 1 ? 1U << base : 0) |
                   (is_store || is_vector ? 0 : bit_unless_zero_register(field(code, 0, 5)));
}

static void decode_access(struct instruction *out, uint64_t address)
{
    if ((out->code & 0x3b000000) == 0x18000000) {
        out->kind = KIND_LITERAL;
        out->target = address + signed_field(out->code, 5, 19) * INSTRUCTION_BYTES;
        out->written = bit_unless_zero_register(field(out->code, 0, 5));
    } else if (field(out->code, 28, 2) == 2) {
        decode_pair(out);
    } else if (field(out->code, 28, 2) == 3) {
        decode_single_access(out);
    }
}

static void decode_system(struct instruction *out)
{
    uint32_t code = out->code;
    bool is_hint = (code & 0xfffff01f) == CODE_NOP, reads_thread_pointer = (code & ~31U) == 0xd53bd040;
    if (is_hint || reads_thread_pointer || code == CODE_SYSTEM_CALL) {
        out->kind = KIND_PLAIN;
        /* The other hints include those that sign or authenticate x17 and the link register. */
        out->written = reads_thread_pointer       ? bit_unless_zero_register(field(code, 0, 5))
                       : code == CODE_SYSTEM_CALL ? 1
                       : code == CODE_NOP || is_landing_pad(code) ? 0
                                                                  : 1U << 17 | 1U << LINK_REGISTER;
    } else if ((code & 0xffe0001f) == 0xd4200000) {
        out->kind = KIND_TRAP;
    }
}

static void decode_branch(struct instruction *out, uint64_t address)
{
    uint32_t code = out->code, without_register = code & ~(31U << 5);
    bool tests_bit = (code & 0x7e000000) == 0x36000000;
    if ((code & 0x7c000000) == 0x14000000) {
        out->kind = code >> 31 ? KIND_CALL : KIND_BRANCH;
        out->target = address + signed_field(code, 0, 26) * INSTRUCTION_BYTES;
    } else if (tests_bit || (code & 0x7e000000) == 0x34000000 || (code & 0xff000010) == 0x54000000) {
        out->kind = KIND_CONDITIONAL;
        out->target = address + signed_field(code, 5, tests_bit ? 14 : 19) * INSTRUCTION_BYTES;
    } else if (without_register == 0xd61f0000) {
        out->kind = KIND_INDIRECT;
        out->source = field(code, 5, 5);
    } else if (without_register == 0xd63f0000) {
        out->kind = KIND_CALL;
    } else if (without_register == 0xd65f0000) {
        out->kind = KIND_RETURN;
    } else if ((code & ~0x400U) == 0xd65f0bff) {
        out->kind = KIND_SIGNED_RETURN;
    } else {
        decode_system(out);
        return;
    }
    out->written = out->kind == KIND_CALL ? CALLER_SAVED : 0;
}

struct instruction decode(uint32_t code, uint64_t address)
{
    struct instruction out = {code, KIND_UNKNOWN, .written = UINT32_MAX, NO_REGISTER, NO_REGISTER};
    uint32_t group = field(code, 25, 4);
    if (code >> 16 == 0) {
        out.kind = KIND_TRAP;
    } else if (group >> 1 == 4) {
        decode_with_immediate(&out, address);
    } else if (group >> 1 == 5) {
        decode_branch(&out, address);
    } else if ((group & 7) == 5) {
        decode_with_registers(&out);
    } else if ((group & 5) == 4) {
        decode_access(&out, address);
    } else if ((group & 7) == 7) {
        /* A few floating-point and vector instructions have a general register as their destination. */
        out.kind = KIND_PLAIN;
        out.written = bit_unless_zero_register(field(code, 0, 5));
    }
    return out;
}

struct instruction decode_at(const uint8_t *function, size_t bytes, uint64_t address, uint64_t at)
{
    uint32_t code = 0;
    if (at + sizeof(code) <= bytes)
        memcpy(&code, function + at, sizeof(code));
    return decode(code, address + at);
}

struct instruction decode_in_file(const struct binary *binary, uint64_t address)
{
    uint8_t code[INSTRUCTION_BYTES];
    size_t bytes = address % INSTRUCTION_BYTES ? 0 : binary_read(binary, address, code, sizeof(code));
    return decode_at(code, bytes, address, 0);
}

uint64_t branch_target(const struct instruction *instruction)
{
    enum instruction_kind kind = instruction->kind;
    return kind == KIND_BRANCH || kind == KIND_CONDITIONAL || kind == KIND_CALL ? instruction->target : 0;
}

bool is_landing_pad(uint32_t code)
{
    return (code & ~0xc0U) == 0xd503241f;
}

bool is_emulated(const struct instruction *instruction)
{
    enum instruction_kind kind = instruction->kind;
    return kind == KIND_ADDRESS || kind == KIND_BRANCH || kind == KIND_CONDITIONAL || kind == KIND_CALL ||
           kind == KIND_INDIRECT || kind == KIND_RETURN;
}
