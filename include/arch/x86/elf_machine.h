/* The value of e_machine in the ELF files of this processor. */
#pragma once

#include <elf.h>

#define ELF_MACHINE EM_X86_64
