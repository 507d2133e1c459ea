/* The part of stress.so that depends on the registers of arm64. */
#include <stdbool.h>
#include <stdint.h>
#include <sys/auxv.h>

/* Each of these holds known values for a number of rounds, and returns whether they have stayed. */
__attribute__((visibility("hidden"))) bool keeps_general_registers(uint64_t rounds),
    keeps_sve_registers(uint64_t rounds);

#define GENERAL "x1, x2, x3, x4, x5, x6, x7, x8, x9, x10, x11, x12, x13, x14, x15, x16, x17, x19, x20"
/* clang-format off */
__asm__(".pushsection .text\n"
        "keeps_general_registers: stp x19, x20, [sp, -16]!\n"
        ".irp r, " GENERAL "; mov \\r, 77; .endr\n"
        "fmov d7, x1\n"
        "1: cmp x1, x1; .rept 16; b .+4; .endr; b.ne 2f\n"
        "fmov x1, d7\n"
        ".irp r, " GENERAL "; cmp \\r, 77; b.ne 2f; .endr\n"
        "subs x0, x0, 1; b.ne 1b\n"
        "2: cset w0, eq; ldp x19, x20, [sp], 16; ret\n"

        /* A system call discards the predicates, and all of a vector but its lowest 128 bits. */
        ".arch_extension sve\n"
        "keeps_sve_registers: ptrue p1.b; mov z1.b, 7; cntb x2\n"
        "1: cmpeq p2.b, p1/z, z1.b, 7; cntp x1, p1, p2.b; cmp x1, x2; b.ne 2f\n"
        "subs x0, x0, 1; b.ne 1b\n"
        "2: cset w0, eq; ret\n"
        ".popsection");
/* clang-format on */

bool keeps_registers(uint64_t rounds)
{
    return keeps_general_registers(rounds) &&
           (!(getauxval(AT_HWCAP) & HWCAP_SVE) || keeps_sve_registers(rounds));
}
