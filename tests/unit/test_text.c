#include "unit.h"

#include <string.h>

#include "base/text.h"
#include "cli/quantity.h"

struct example {
    const char *text;
    double value;
};

TEST(times_are_read_as_typed)
{
    static const struct example examples[] = {
        {"30", 30},   {"0.5", 0.5},    {".5s", 0.5},   {"500ms", 0.5},     {"5m", 300},    {" 5 min ", 300},
        {"2H", 7200}, {"1h30m", 5400}, {"1m 30s", 90}, {"2 days", 172800}, {"1w", 604800},
    };
    double seconds;
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        assert_true(parse_seconds(examples[i].text, &seconds));
        assert_float_equal(seconds, examples[i].value, 1e-6);
    }
    for (const char **bad =
             (const char *[]){"", "s", "-1", "1h30", "1.2.3", "5x", "nan", "1e3", "0x10", "1,5", NULL};
         *bad; bad++)
        assert_false(parse_seconds(*bad, &seconds));
}

TEST(sizes_are_read_as_typed)
{
    static const struct example examples[] = {
        {"1", 1},           {"4096B", 4096},   {"512k", 524288}, {"512KiB", 524288},
        {"512 kB", 524288}, {"1.5M", 1572864}, {"1Gi", 1 << 30},
    };
    double bytes;
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        assert_true(parse_bytes(examples[i].text, &bytes));
        assert_int_equal(bytes, examples[i].value);
    }
    for (const char **bad = (const char *[]){"", "k", "-4k", "4q", "4 4", NULL}; *bad; bad++)
        assert_false(parse_bytes(*bad, &bytes));
}

TEST(only_what_is_unsafe_is_escaped)
{
    g_autoptr(GString) text = g_string_new(NULL);
    append_printable(text, "größe 模型 a;b\n\033[2J\xff\u2028", ";");
    assert_string_equal(text->str, "größe 模型 a\\x3bb\\x0a\\x1b[2J\\xff\\xe2\\x80\\xa8");
}

TEST(any_bytes_become_one_line_of_text)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 20000; round++) {
        char bytes[9] = {0};
        for (size_t i = 0; i < sizeof(bytes) - 1; i++)
            bytes[i] = (char)g_rand_int(random);
        g_autoptr(GString) text = g_string_new(NULL);
        append_printable(text, bytes, ";");
        assert_true(g_utf8_validate(text->str, -1, NULL));
        for (const char *at = text->str; *at; at = g_utf8_next_char(at))
            assert_false(*at == ';' || g_unichar_iscntrl(g_utf8_get_char(at)));
    }
}

RUN_TESTS(cmocka_unit_test(times_are_read_as_typed), cmocka_unit_test(sizes_are_read_as_typed),
          cmocka_unit_test(only_what_is_unsafe_is_escaped),
          cmocka_unit_test(any_bytes_become_one_line_of_text))
