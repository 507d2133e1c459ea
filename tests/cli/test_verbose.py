"""-v and -vv add lines to stderr, and change nothing else."""

import re

import pytest
from harness import MIB, ROOT, SYSTEM_PYTHON, Profile, run

pytestmark = pytest.mark.parallel

RECORDING = ROOT / "tests/recordings/v1.pb.gz"
LOG_LINE = re.compile(r"^(info|debug): \[\d+\.\d{3}\] (\S.*)\n", re.M)


def levels_in(stderr):
    return {level for level, _ in LOG_LINE.findall(stderr)}


def without_log_lines(stderr):
    return LOG_LINE.sub("", stderr)


@pytest.mark.parametrize(
    ("flags", "levels"),
    [([], set()), (["-v"], {"info"}), (["-vv"], {"info", "debug"})],
    ids=["default", "v", "vv"],
)
def test_each_level_adds_its_lines_to_a_profile(lab, mode, flags, levels):
    profile, _ = lab.profile_target(lab.target("def work(): libc.malloc(64 * MIB)"), *flags, verbosity=())
    assert levels_in(profile.log) == levels
    assert not re.search("^(info|debug):", without_log_lines(profile.log), re.M)
    # Profile() has parsed every line of stdout as a folded stack, so no log line is among them.
    assert profile.under("work", "malloc") // MIB in (64, 65)
    assert profile.lost == 0 if levels else "lost" not in profile.log


def test_the_steps_of_a_launch_are_logged_in_order():
    result = run("-v", "--", SYSTEM_PYTHON, "-c", "x = bytearray(64 << 20)")
    assert result.returncode == 0 and Profile(result.stdout).large()
    steps = "\n".join(text for _, text in LOG_LINE.findall(result.stderr))
    assert re.search(
        r"(?s)started \S+ as process \d+.*stopping, because.*writing the result to stdout", steps
    )


@pytest.mark.parametrize(
    ("flags", "levels"), [("--verbose", {"info"}), ("-v -v", {"info", "debug"}), ("-vvv", {"info", "debug"})]
)
def test_the_option_can_be_spelled_out_or_repeated(lab, flags, levels):
    result = run("-p", lab.target("").pid, "-d", "0.1", *flags.split())
    assert (result.returncode, levels_in(result.stderr)) == (0, levels)


@pytest.mark.parametrize("flag", ["-v", "-vv"])
def test_a_report_is_the_same_at_each_level(flag):
    quiet, verbose = (run("report", RECORDING, "-f", "json", *extra) for extra in ([], [flag]))
    assert (quiet.returncode, levels_in(quiet.stderr)) == (0, set())
    assert (verbose.returncode, verbose.stdout) == (0, quiet.stdout)
    assert "info" in levels_in(verbose.stderr)
    assert without_log_lines(verbose.stderr) == quiet.stderr


@pytest.mark.parametrize("command", ["doctor", "detach"])
def test_the_other_commands_take_the_option_too(lab, command):
    result = run(command, "-v", "-p", lab.target("").pid)
    assert (result.returncode, levels_in(result.stderr)) == (0, {"info"})
    assert levels_in(result.stdout) == set()
