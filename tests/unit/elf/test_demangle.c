/* Shortened names of C, C++ and Rust symbols. */
#include "../unit.h"

#include <glib.h>

#include "elf/demangle.h"

static const char *const cases[][2] = {
    {"PyArray_NewFromDescr", "PyArray_NewFromDescr"},
    {"fill.constprop.0.cold", "fill"},
    {"fopen@@GLIBC_2.2.5", "fopen"},
    {"_Znwm", "operator new"},
    {"_ZnamSt11align_val_t", "operator new[]"},
    {"_ZN3c109alloc_cpuEm.cold", "c10::alloc_cpu"},
    {"_ZNK2at6Tensor5cloneEv", "at::Tensor::clone"},
    {"_ZN2at12_GLOBAL__N_14fillEv", "at::(anonymous namespace)::fill"},
    {"_ZNSt6vectorIiSaIiEE7reserveEm", "std::vector<…>::reserve"},
    {"_ZN2at4makeIfEESt4pairIT_iEPFviE", "at::make<…>"},
    {"_ZN2atlsIiEEvT_", "at::operator<< <…>"},
    {"_ZNK2at3RefptEv", "at::Ref::operator->"},
    {"_ZNK2at3RefcvbEv", "at::Ref::operator bool"},
    {"_ZZNK2at3Ref3runEiENKUlvE_clEv", "at::Ref::run::{lambda#1}::operator()"},
    {"_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE", "alloc::raw_vec::finish_grow"},
    {"_Z99broken", "_Z99broken"},
    {"odd\x1b[2J", "odd\\x1b[2J"},
};

TEST(names_keep_their_scopes_and_lose_their_types)
{
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *name = demangle(cases[i][0]);
        assert_string_equal(name, cases[i][1]);
    }
}

TEST(a_symbol_that_is_too_long_for_libstdcxx_keeps_its_first_names)
{
    g_autofree char *types = g_strnfill(2000, 'i'),
                    *symbol = g_strconcat("_ZN3c104impl4wrapI", types, "E4callEv", NULL);
    g_autofree char *name = demangle(symbol);
    assert_string_equal(name, "c10::impl::wrap<…>");
}

TEST(any_damaged_symbol_gives_a_printable_name)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    for (int round = 0; round < 20000; round++) {
        g_autoptr(GString) symbol = g_string_new(cases[round % G_N_ELEMENTS(cases)][0]);
        symbol->str[g_rand_int_range(random, 1, (int)symbol->len)] = (char)g_rand_int_range(random, 0, 256);
        g_autofree char *name = demangle(symbol->str);
        assert_true(*name && g_utf8_validate(name, -1, NULL));
    }
}

RUN_TESTS(cmocka_unit_test(names_keep_their_scopes_and_lose_their_types),
          cmocka_unit_test(a_symbol_that_is_too_long_for_libstdcxx_keeps_its_first_names),
          cmocka_unit_test(any_damaged_symbol_gives_a_printable_name))
