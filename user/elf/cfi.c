#include "elf/cfi.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>

#include "base/blocking.h"

#define EH_FRAME_BYTES_MAX (128U << 20)
#define OPERATIONS_MAX 8
#define OPERANDS_MAX 4

struct cfi {
    Dwarf_CFI *table;
};

/*
 * One operation of a DWARF expression. libdw returns every rule as an expression. Those that compilers write
 * are short and have no branches, so only such expressions are supported.
 */
struct operation {
    uint8_t code;   /* a DW_OP_ constant */
    uint8_t source; /* the register that it reads, if any */
    int32_t number; /* its constant or offset */
};

struct expression {
    uint8_t target; /* the register that it recovers */
    uint8_t length;
    struct operation operations[OPERATIONS_MAX];
};

/* The first expression computes the canonical frame address (CFA), which is the caller's stack pointer. */
struct cfi_rule {
    bool is_signal_frame, is_outermost;
    uint8_t count;
    struct expression expressions[];
};

struct cfi *cfi_open(const struct binary *binary)
{
    assert_may_block();
    /* Without the section, libdw would read the whole file into memory to look for the rules. */
    if (!binary_has_section(binary, ".eh_frame") ||
        binary_section_bytes(binary, ".eh_frame") > EH_FRAME_BYTES_MAX)
        return NULL;
    struct cfi rules = {dwarf_getcfi_elf(binary_elf(binary))};
    return rules.table ? g_memdup2(&rules, sizeof(rules)) : NULL;
}

void cfi_free(struct cfi *rules)
{
    if (rules)
        dwarf_cfi_end(rules->table);
    g_free(rules);
}

/* Maps the many encodings of constants and of register offsets to DW_OP_consts and DW_OP_bregx. */
static struct operation normalize_operation(const Dwarf_Op *given)
{
    uint8_t code = given->atom;
    if (code >= DW_OP_breg0 && code <= DW_OP_breg31)
        return (struct operation){DW_OP_bregx, code - DW_OP_breg0, (int32_t)given->number};
    if (code == DW_OP_bregx || code == DW_OP_regx)
        return (struct operation){code, MIN(given->number, DWARF_REGISTERS), (int32_t)given->number2};
    if (code >= DW_OP_lit0 && code <= DW_OP_lit31)
        return (struct operation){DW_OP_consts, .number = code - DW_OP_lit0};
    bool is_constant = code >= DW_OP_const1u && code <= DW_OP_consts;
    return (struct operation){is_constant ? DW_OP_consts : code, .number = (int32_t)given->number};
}

/* An expression that is too long is left empty, so that evaluating it fails. */
static struct expression expression_of(unsigned target, const Dwarf_Op *given, size_t length)
{
    struct expression expression = {target, .length = length <= OPERATIONS_MAX ? length : 0};
    for (size_t i = 0; i < expression.length; i++)
        expression.operations[i] = normalize_operation(&given[i]);
    return expression;
}

struct cfi_rule *cfi_rule_at(struct cfi *rules, uint64_t address)
{
    Dwarf_Frame *frame = NULL;
    if (!rules || dwarf_cfi_addrframe(rules->table, address, &frame) != 0)
        return NULL;
    struct cfi_rule *rule = g_malloc0(sizeof(*rule) + DWARF_REGISTERS * sizeof(struct expression));
    Dwarf_Op scratch[3], *given = NULL;
    size_t length = 0;
    dwarf_frame_info(frame, NULL, NULL, &rule->is_signal_frame);
    dwarf_frame_cfa(frame, &given, &length);
    rule->expressions[rule->count++] = expression_of(DWARF_STACK_POINTER, given, length);
    for (unsigned number = 0; number < DWARF_REGISTERS; number++) {
        bool is_wanted = DWARF_PRESERVED >> number & 1 || number == DWARF_RETURN_ADDRESS;
        if (!is_wanted || dwarf_frame_register(frame, (int)number, scratch, &given, &length) != 0)
            continue;
        /*
         * A register without a rule is treated as unchanged, because libdw 0.188 reports rbx as undefined
         * then. The return address comes last in this loop. A frame in which it is undefined is the
         * outermost, and libdw gives NULL instead if it is still in its register.
         */
        if (length)
            rule->expressions[rule->count++] = expression_of(number, given, length);
        rule->is_outermost = !length && given;
    }
    free(frame);
    return g_realloc(rule, sizeof(*rule) + rule->count * sizeof(struct expression));
}

/* Replaces the address in `*word` with the word at that address. Returns false if it is outside the copy. */
static bool load(struct stack_copy stack, uint64_t *word)
{
    bool is_copied = *word >= stack.range.start && *word <= stack.range.end - sizeof(*word);
    if (is_copied)
        memcpy(word, stack.bytes + (*word - stack.range.start), sizeof(*word));
    return is_copied;
}

struct evaluation {
    const struct frame_registers *registers;
    struct stack_copy stack;
    uint64_t cfa;
    uint64_t operands[OPERANDS_MAX];
    unsigned depth;
    bool is_value; /* the result is the value itself, and not the address where it was saved */
};

static bool push(struct evaluation *state, uint64_t value)
{
    if (state->depth == OPERANDS_MAX)
        return false;
    state->operands[state->depth++] = value;
    return true;
}

static bool combine(struct evaluation *state, uint8_t code)
{
    if (state->depth < 2)
        return false;
    uint64_t right = state->operands[--state->depth], *left = &state->operands[state->depth - 1];
    *left = code == DW_OP_plus ? *left + right : code == DW_OP_minus ? *left - right : *left & right;
    return true;
}

static bool perform(struct evaluation *state, struct operation operation)
{
    switch (operation.code) {
    case DW_OP_call_frame_cfa:
        return push(state, state->cfa);
    case DW_OP_consts:
        return push(state, operation.number);
    case DW_OP_regx:
    case DW_OP_bregx:
        state->is_value |= operation.code == DW_OP_regx;
        return state->registers->known >> operation.source & 1 &&
               push(state, state->registers->values[operation.source] +
                               (operation.code == DW_OP_bregx ? operation.number : 0));
    case DW_OP_plus_uconst:
        return push(state, operation.number) && combine(state, DW_OP_plus);
    case DW_OP_plus:
    case DW_OP_minus:
    case DW_OP_and:
        return combine(state, operation.code);
    case DW_OP_deref:
        return state->depth && load(state->stack, &state->operands[state->depth - 1]);
    case DW_OP_stack_value:
        state->is_value = true;
        return true;
    default:
        return false;
    }
}

static bool evaluate(struct evaluation state, const struct expression *expression, uint64_t *result)
{
    for (unsigned i = 0; i < expression->length; i++) {
        if (!perform(&state, expression->operations[i]))
            return false;
    }
    if (!state.depth)
        return false;
    *result = state.operands[state.depth - 1];
    return state.is_value || load(state.stack, result);
}

/* Only the innermost frame can have it there, and only such a frame may use no stack. */
static bool is_return_address_in_register(const struct frame_registers *registers)
{
    return !CALL_PUSHED_BYTES && registers->known >> DWARF_RETURN_ADDRESS & 1;
}

static void go_to_return_address(struct frame_registers *registers)
{
    registers->values[DWARF_PROGRAM_COUNTER] = registers->values[DWARF_RETURN_ADDRESS] & RETURN_ADDRESS_MASK;
    registers->known &= ~(1ULL << DWARF_RETURN_ADDRESS);
    registers->known |= 1ULL << DWARF_PROGRAM_COUNTER;
}

enum cfi_step cfi_step(const struct cfi_rule *rule, struct stack_copy stack,
                       struct frame_registers *registers)
{
    const struct frame_registers callee = *registers;
    struct evaluation state = {&callee, stack, .is_value = true};
    if (rule && rule->is_outermost)
        return STEP_AT_ROOT;
    uint64_t cfa;
    if (!rule || !evaluate(state, rule->expressions, &cfa) ||
        cfa < callee.values[DWARF_STACK_POINTER] + !is_return_address_in_register(&callee))
        return STEP_FAILED;
    registers->values[DWARF_STACK_POINTER] = state.cfa = cfa;
    state.is_value = false;
    for (const struct expression *each = rule->expressions + 1; each < rule->expressions + rule->count;
         each++) {
        bool is_known = evaluate(state, each, &registers->values[each->target]);
        registers->known = (registers->known & ~(1ULL << each->target)) | (uint64_t)is_known << each->target;
    }
    if (!(registers->known >> DWARF_RETURN_ADDRESS & 1))
        return STEP_FAILED;
    go_to_return_address(registers);
    return rule->is_signal_frame ? STEP_TO_INTERRUPTED : STEP_TO_CALLER;
}

enum cfi_step cfi_step_from_entry(struct stack_copy stack, struct frame_registers *registers)
{
    uint64_t *values = registers->values;
    if (CALL_PUSHED_BYTES) {
        values[DWARF_RETURN_ADDRESS] = values[DWARF_STACK_POINTER];
        values[DWARF_STACK_POINTER] += CALL_PUSHED_BYTES;
        if (!load(stack, &values[DWARF_RETURN_ADDRESS]))
            return STEP_FAILED;
    }
    go_to_return_address(registers);
    return STEP_TO_CALLER;
}
