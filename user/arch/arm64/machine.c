/* The arm64 constants of arch/machine.h, and the choice of probe points. */
#include "arch/machine.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include "arch/arm64/decoder.h"

#define PROLOGUE_INSTRUCTIONS_MAX 16
/* The kernel's HWCAP_GCS: the processor has a guarded control stack. */
#define HAS_SHADOW_STACK (1ULL << 32)

const uint32_t machine_uretprobe_syscall = 0;

/* These have no `bti c`, so this file is compiled without branch protection, which turns it off for the
 * program. */
#define TEST_FUNCTION(name, instruction) ".balign 16\n" #name ": " instruction "; ret\n"
__asm__(".pushsection .text\n" TEST_FUNCTION(first_test_function, "adr x9, .")
            TEST_FUNCTION(second_test_function, "adr x9, .") TEST_FUNCTION(third_test_function, "adr x9, .")
                TEST_FUNCTION(stepped_test_function, "mov x9, x0") ".popsection");
__attribute__((visibility("hidden"))) test_function first_test_function, second_test_function,
    third_test_function, stepped_test_function;

test_function *const machine_emulated_test_functions[] = {first_test_function, second_test_function,
                                                          third_test_function};
test_function *const machine_stepped_test_function = stepped_test_function;

/* The struct ends at the thread pointer. */
int32_t machine_pthread_key_blocks(uint32_t offset, uint32_t pthread_bytes)
{
    return offset && pthread_bytes > offset ? -(int32_t)(pthread_bytes - offset) : 0;
}

/* The thread pointer is set without a system call, and glibc and musl make this one right afterwards. */
bool machine_syscall_sets_thread_pointer(uint64_t number, uint64_t first_argument G_GNUC_UNUSED)
{
    return number == SYS_set_tid_address;
}

/* Only the flags of its mappings show this. They are slow to read, so the processor is asked first. */
bool machine_has_shadow_stack(const struct process *process)
{
    if (!(getauxval(AT_HWCAP) & HAS_SHADOW_STACK))
        return false;
    g_autoptr(GString) mappings = process_entry(process, "smaps");
    return g_regex_match_simple("^VmFlags:.* ss ", mappings->str, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

/*
 * Returns the lowest offset after the entry that the function branches to, or `bytes`. A probe at or after it
 * could fire twice in one call, or not at all.
 */
static uint64_t first_branch_target(const uint8_t *code, size_t bytes)
{
    uint64_t first = bytes;
    for (size_t at = 0; at < bytes; at += INSTRUCTION_BYTES) {
        struct instruction instruction = decode_at(code, bytes, 0, at);
        first = branch_target(&instruction) ? MIN(first, instruction.target) : first;
    }
    return first;
}

/* A return probe replaces the link register, so it must come before that is signed or copied. */
static bool leaves_needs_intact(const struct instruction *instruction, struct probe_needs needs)
{
    uint32_t needed = ((1U << needs.arguments) - 1) | (needs.stack_pointer ? 3U << LINK_REGISTER : 0);
    bool may_read_link = false;
    for (unsigned lowest = 0; lowest <= 16; lowest += lowest == 10 ? 6 : 5)
        may_read_link |= (instruction->code >> lowest & 31) == LINK_REGISTER;
    return instruction->kind == KIND_PLAIN && !(instruction->written & needed) &&
           !(needs.stack_pointer && may_read_link && !is_landing_pad(instruction->code));
}

static bool skips_null_argument(const struct instruction *instruction)
{
    return (instruction->code & 0xff00001f) == 0xb4000000; /* cbz x0 */
}

struct probe_point machine_probe_point(const uint8_t *code, size_t bytes, struct probe_needs needs)
{
    uint64_t end = MIN(first_branch_target(code, bytes), PROLOGUE_INSTRUCTIONS_MAX * INSTRUCTION_BYTES);
    struct probe_point best = {0};
    for (uint64_t at = 0; at < end; at += INSTRUCTION_BYTES) {
        struct instruction instruction = decode_at(code, bytes, 0, at);
        if (is_emulated(&instruction)) {
            best = (struct probe_point){at, true};
            /* After such a branch, calls with a NULL argument hit no probe. */
            if (!needs.ignores_null || !skips_null_argument(&instruction))
                break;
        } else if (!leaves_needs_intact(&instruction, needs)) {
            break;
        }
    }
    return best;
}

struct probe_point machine_point_after_syscall(const uint8_t *code, size_t bytes)
{
    uint64_t after = 0;
    for (size_t at = 0; at < bytes; at += INSTRUCTION_BYTES) {
        if (decode_at(code, bytes, 0, at).code != CODE_SYSTEM_CALL)
            continue;
        if (after)
            return (struct probe_point){0};
        after = at + INSTRUCTION_BYTES;
    }
    /* In glibc, a comparison and a branch follow the system call. Prefer the branch, which the kernel
     * emulates. */
    struct instruction instruction = decode_at(code, bytes, 0, after);
    if (after && instruction.kind == KIND_PLAIN && !instruction.written) {
        after += INSTRUCTION_BYTES;
        instruction = decode_at(code, bytes, 0, after);
    }
    bool is_usable = after && (instruction.kind == KIND_PLAIN || is_emulated(&instruction));
    return is_usable ? (struct probe_point){after, is_emulated(&instruction)} : (struct probe_point){0};
}
