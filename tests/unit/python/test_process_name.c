/* The name of a process, taken from its command line. */
#include "../unit.h"

#include <string.h>

#include "python/process_name.h"

TEST(a_process_is_called_by_its_script_or_module_or_else_its_program)
{
    static const char *const examples[][2] = {
        {"/venv/bin/python3.11 /job/train.py --lr 3", "train.py"},
        {"python -u -X dev -Werror train.py", "train.py"},
        {"python -uX importtime train.py", "train.py"},
        {"python -m torch.distributed.run train.py", "torch.distributed.run"},
        {"python -Bmpytest tests", "pytest"},
        {"python3 -c pass train.py", "python3"},
        {"python3 -m", "python3"},
        {"python3", "python3"},
        {"/bin/bash run.sh", "bash"},
        {"", "unknown"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        g_auto(GStrv) arguments = g_strsplit(examples[i][0], " ", 0);
        g_autofree char *name = program_name(arguments);
        assert_string_equal(name, examples[i][1]);
    }
}

TEST(a_long_name_is_cut)
{
    g_autofree char *script = g_strnfill(5000, 'x');
    g_autofree char *name = program_name((char *[]){"python", script, NULL});
    assert_int_equal(strlen(name), 64);
}

RUN_TESTS(cmocka_unit_test(a_process_is_called_by_its_script_or_module_or_else_its_program),
          cmocka_unit_test(a_long_name_is_cut))
