"""Which interpreter builds each test runs on.

To keep CI short, a test that takes an interpreter runs on the few builds in its row, and not on all twelve.
A row has the builds in which the tested behaviour is most likely to differ. A test that is marked
`every_build` needs no row, and `--every-build` ignores the table.
"""

# The builds that scripts/test.sh provides. "system" is the distribution's own Python, and "musl" is the one
# that scripts/musl-python.sh builds. The others come from conda-forge.
BUILDS = "system 3.8 3.9 3.10 3.11 3.12 3.13 3.13t 3.14 3.14t 3.15 musl"

BUILDS_BY_TEST = {
    # capture
    "test_the_interpreters_shutdown_does_not_erase_the_leak": "system 3.8 3.13 3.14t",
    "test_threads_that_outlive_the_main_one_are_still_watched": "3.9 3.12 3.15 musl",
    "test_a_leak_at_import_time_is_named_through_a_wrapper": "3.10 3.11 3.13t 3.14",
    # collect
    "test_a_leak_is_named_in_workers_from_before_and_after_the_attach": "3.9 3.14t",
    "test_another_interpreter_is_found_behind_a_shell": "3.8 musl",
    "test_only_the_innermost_calls_are_shown_and_none_of_the_interpreters": "3.10 3.11 3.14 musl",
    # inject
    "test_each_call_of_the_object_allocator_counts_once_at_its_size": "system 3.8 3.13 3.14t",
    "test_tracemalloc_can_start_and_stop_at_any_time": "3.9 3.12 3.13t 3.15",
    "test_a_launched_command_is_seen_from_its_first_line": "3.10 3.13 3.14t musl",
    "test_the_exit_restores_the_code_and_the_tables_and_the_next_attach_maps_nothing": "system 3.9 3.15 musl",
    # leaks
    "test_a_filling_cache_is_told_with_its_bound_and_is_no_leak": "3.8 3.12 3.13t 3.15",
    # ledger
    "test_part_empty_object_arenas_count_as_kept_by_the_allocator": "3.8 3.11 3.13t 3.14",
    # python
    "test_names_of_every_character_width_are_decoded": "system 3.9 3.12 3.14t",
    "test_freed_code_keeps_its_name_when_its_address_is_reused": "3.10 3.11 3.13t 3.15",
    "test_line_tables_of_every_size_are_read": "3.8 3.10 3.11 3.14",
    "test_deep_stacks_are_complete_up_to_the_limit_and_then_lose_their_outer_frames": "3.9 3.12 3.13 3.15",
    "test_each_thread_is_blamed_for_its_own_blocks_while_another_holds_the_gil": "system 3.8 3.14t musl",
    "test_threads_option_starts_every_stack_with_its_threads_python_name": "3.10 3.11 3.13 3.14t",
    "test_a_thread_that_gets_a_new_state_for_each_callback_has_each_ones_stack": "3.9 3.12 3.14 musl",
    # scan
    "test_random_graphs_have_the_size_that_the_interpreter_gives_them": "3.8 3.11 3.13 3.14t",
    "test_buffers_count_as_the_interpreter_counts_them": "3.10 3.12 3.13t 3.15",
    "test_scans_of_a_target_that_mutates_furiously_get_its_steady_objects_right": "system 3.13 3.13t 3.14",
    "test_a_local_variable_that_is_rebound_meanwhile_counts_one_value": "3.10 3.12 3.15",
}


def choose_builds(test_name, available):
    """Returns those of the available builds that the test runs on.

    A build that the table does not know runs on every test. If that still leaves the test with none, it runs
    on the first one.
    """
    skipped = set(BUILDS.split()) - set(BUILDS_BY_TEST[test_name].split())
    return [build for build in available if build.table_name not in skipped] or available[:1]
