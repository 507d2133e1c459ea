/* Parsing of --listen addresses, and of container ids in cgroup paths. */
#include "../unit.h"

#include "cli/address.h"
#include "proc/identity.h"

TEST(an_address_is_loopback_unless_it_names_another)
{
    static const struct {
        const char *typed, *url;
        bool is_loopback;
    } cases[] = {
        {"9464", "http://127.0.0.1:9464/", true},
        {":9464", "http://127.0.0.1:9464/", true},
        {"http://Localhost:80/", "http://127.0.0.1:80/", true},
        {"[::1]:0", "http://[::1]:0/", true},
        {"0.0.0.0:65535", "http://0.0.0.0:65535/", false},
        {"[::]:1", "http://[::]:1/", false},
    };
    struct address address;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_true(parse_address(cases[i].typed, &address));
        g_autofree char *url = address_url(&address);
        assert_string_equal(url, cases[i].url);
        assert_int_equal(address_is_loopback(&address), cases[i].is_loopback);
    }
    static const char *const wrong[] = {"",      ":",   "localhost", "0.0.0.0", "-1",
                                        "65536", "a:1", "1.2.3:4",   "[::1]"};
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++)
        assert_false(parse_address(wrong[i], &address));
}

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

TEST(each_runtimes_cgroup_gives_the_short_id)
{
    static const char *const cases[][2] = {
        {"0::/system.slice/docker-" ID ".scope\n", "0123456789ab"},
        {"4:memory:/docker/" ID "\n0::/\n", "0123456789ab"},
        {"0::/kubepods.slice/kubepods-pod12ab_34cd.slice/cri-containerd-" ID ".scope\n", "0123456789ab"},
        {"0::/machine.slice/libpod-" ID ".scope/container\n", "0123456789ab"},
        {"0::/slurm/uid_1000/job_42/" ID "0\n", ""},
        {"", ""},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *id = container_id_of(cases[i][0]);
        assert_string_equal(id, cases[i][1]);
    }
}

RUN_TESTS(cmocka_unit_test(an_address_is_loopback_unless_it_names_another),
          cmocka_unit_test(each_runtimes_cgroup_gives_the_short_id))
