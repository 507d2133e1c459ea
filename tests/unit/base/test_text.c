/* Parsing, formatting, escaping and clipping of text. */
#include "../unit.h"

#include <string.h>

#include "base/text.h"
#include "base/units.h"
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

TEST(figures_have_three_digits_and_a_fitting_unit)
{
    assert_string_equal(as_size(999).text, "999 B");
    assert_string_equal(as_size(1000 << 20).text, "0.98 GiB");
    assert_string_equal(as_size(99.96 * 1024).text, "100 KiB");
    assert_string_equal(as_error(14 << 20, 773 << 20).text, "±14");
    assert_string_equal(as_error(0, 1 << 20).text, "");
    assert_string_equal(as_rate(1024).text, "3.52 MiB/h");
    assert_string_equal(as_duration(360).text, "6 min");
    assert_string_equal(as_duration(0.004).text, "4 ms");
    assert_string_equal(as_count(1234567).text, "1,234,567");
}

TEST(clipped_text_fits_its_columns_and_stays_whole_characters)
{
    const char *sample = "a模e\u0301型 größe/train.py:15";
    for (unsigned columns = 0; columns <= text_columns(sample) + 1; columns++) {
        g_autoptr(GString) end = g_string_new(sample), middle = g_string_new(sample);
        clip_end(end, columns);
        clip_middle(middle, columns);
        assert_true(text_columns(end->str) <= columns && text_columns(middle->str) <= columns);
        assert_true(g_utf8_validate(end->str, -1, NULL) && g_utf8_validate(middle->str, -1, NULL));
        assert_int_equal(g_str_equal(end->str, sample), columns >= text_columns(sample));
        assert_true(columns < 6 || g_str_has_suffix(middle->str, ":15"));
    }
}

TEST(a_path_loses_whole_links_before_its_ends_are_clipped)
{
    const char *sample = "list → 40 Error → 40 frame → 40 Tensor";
    static const char *const expected[] = {
        [38] = "list → 40 Error → 40 frame → 40 Tensor",
        [37] = "list → … → 40 frame → 40 Tensor",
        [31] = "list → … → 40 frame → 40 Tensor",
        [30] = "list → … → 40 Tensor",
        [20] = "list → … → 40 Tensor",
    };
    for (unsigned columns = 0; columns < G_N_ELEMENTS(expected); columns++) {
        g_autoptr(GString) text = g_string_new(sample), open_ended = g_string_new("list → ");
        clip_path(text, columns);
        clip_path(open_ended, columns);
        assert_true(text_columns(text->str) <= columns && text_columns(open_ended->str) <= columns);
        if (expected[columns])
            assert_string_equal(text->str, expected[columns]);
    }
}

RUN_TESTS(cmocka_unit_test(a_path_loses_whole_links_before_its_ends_are_clipped),
          cmocka_unit_test(figures_have_three_digits_and_a_fitting_unit),
          cmocka_unit_test(clipped_text_fits_its_columns_and_stays_whole_characters),
          cmocka_unit_test(times_are_read_as_typed), cmocka_unit_test(sizes_are_read_as_typed),
          cmocka_unit_test(only_what_is_unsafe_is_escaped),
          cmocka_unit_test(any_bytes_become_one_line_of_text))
