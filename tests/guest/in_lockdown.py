"""Kernel lockdown. Only scripts/vmtest.sh runs this, and last, because a kernel cannot leave lockdown."""

from pathlib import Path

from harness import RELEASE, run
from reference_stacks import MARK, assert_stacks_match
from timeouts import IN_GUEST

LOCKDOWN = Path("/sys/kernel/security/lockdown")


def test_integrity_allows_a_profile_and_confidentiality_is_explained(lab):
    assert IN_GUEST, "this would lock down a real machine"
    target = lab.target(MARK + "def work(): mark(); return noted_stacks")
    LOCKDOWN.write_text("integrity")
    assert_stacks_match(*lab.profile_target(target, program=RELEASE))
    LOCKDOWN.write_text("confidentiality")
    advice = run("doctor", program=RELEASE)
    assert advice.returncode == 1
    assert "FAIL  lockdown" in advice.stdout
    result = run("--", "/bin/true", program=RELEASE)
    assert result.returncode == 1
    assert "lockdown" in result.stderr
